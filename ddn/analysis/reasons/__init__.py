"""Why this action, which test is worth it, and what if the numbers are off?"""
