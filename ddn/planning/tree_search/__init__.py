"""Monte Carlo tree search on the factored model."""

from ddn.planning.tree_search.planner import TreeSearchPlanner

__all__ = ["TreeSearchPlanner"]
