"""Choosing decisions: lookahead and solvers."""
