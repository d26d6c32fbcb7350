"""What does one policy save against the others?"""
