"""Outside agents: a Gymnasium environment to train them in, and policies that bring them back to be scored."""
