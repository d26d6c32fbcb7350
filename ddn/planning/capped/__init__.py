"""Planning under hard budgets. No planner here ever takes an action that a cap cannot pay for.

ledgers    any planner, on a small model whose state holds what has been spent
parts      a model of independent components that share one cap
values     their values under a price on spending, which is found by Lagrangian relaxation
knapsack   a quick choice of one action for each component, within an amount; fleets use it too
planner    the decision that joins those two; `tuning` makes it
pricing    decomposition or fitted values, on a large model with other couplings too
"""
