"""Learning a network's numbers from logs, and saying how sure they are."""
