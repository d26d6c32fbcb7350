"""Fitted value iteration for coupled factored POMDPs, with a value function that is a sum over clusters of variables:

    V(b) = level + V_1(b_1) + ... + V_n(b_n)

Each V_i is a set of alpha vectors over one cluster's marginal belief. The sum is fitted to its own Bellman backup by
backfitting (Hastie and Tibshirani, "Generalized Additive Models", 1990): V_i becomes the backup's mean over the other
clusters' beliefs. That is a small POMDP, in which the neighbours act through their mean, much as in mean-field policy
iteration (Peyrard and Sabbadin, 2006), and each action earns what it leaves for the others. A decision looks one step
ahead with the true couplings, and maximises by variable elimination (Guestrin, Koller and Parr, 2001).

No forbidden action is ever taken. The values are estimates, and bound the optimum from neither side.

The modules, each building on those before it:

    context       the observed variables that many parts feel
    clusters      which state variables are valued together
    actions       the decisions as factors over local actions
    factoring     which cluster each table belongs to
    coordination  the best joint action, and max-marginals
    step          one step of the model as a circuit
    kernels       backups and simulation within one cluster
    local         one cluster's POMDP in given surroundings
    layers        which steps share their values
    lookahead     the decision at a batch of beliefs
    kinds         which clusters share their values
    fitting       the backfitting loop
    planner       the Planner
"""
