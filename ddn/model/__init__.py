"""What a network compiles to: immutable arrays, factored or tabular."""
