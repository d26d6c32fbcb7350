"""Planning for many weakly coupled components: local plans under prices, then improved jointly."""
