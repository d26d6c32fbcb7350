"""Beliefs without probabilities: the set of states that are possible."""
