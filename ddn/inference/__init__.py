"""Beliefs, and the filters that update them."""
