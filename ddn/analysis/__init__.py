"""Answers to an engineer's questions, built on the filters, the planners and the simulator."""
