"""How long is it until an event, and what is seen on the way?"""
