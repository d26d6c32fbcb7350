"""Dynamic decision networks: model, filter, plan, simulate and draw."""
