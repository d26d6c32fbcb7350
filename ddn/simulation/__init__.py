"""The policy protocol and the simulator."""
