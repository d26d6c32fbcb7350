"""Solvers for problems with hidden state."""
