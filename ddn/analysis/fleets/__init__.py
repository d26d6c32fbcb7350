"""Many units of one model that share a crew and a budget: a weakly coupled POMDP (Meuleau and others, 1998).

Later steps' limits are replaced by prices, as in Lagrangian relaxation (Adelman and Mersereau, 2008), so that each unit
is planned for alone. The present step's limits are kept exactly, by a knapsack over those units' action values.

    limits        what a job takes of the crew and of the cap
    units         each unit's belief as of one date
    knapsack      the best action for each unit, within the limits
    parts         a unit's model as small POMDPs; `belief_grid` approximates one
    vectors       the value of a part's actions at any belief
    prices        the prices of the crew and of money in each later step
    offers        each unit's actions and their values, by those prices or by a planner
    dispatch      the jobs to do now, and those that wait
    measures      what a forecast counts; `part_runs` and `policy_runs` simulate it
    forecasting   the forecast, whose result is in `result`
"""
