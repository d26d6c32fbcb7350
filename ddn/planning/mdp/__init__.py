"""Solvers for problems in which nothing is hidden."""
