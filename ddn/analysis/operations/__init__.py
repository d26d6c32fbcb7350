"""What is to be done today: for a fleet, for a machine as it runs, and in a report?"""
