"""A first model from logs alone, when there is none to fit."""
