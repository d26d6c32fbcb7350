import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import spatial

from ddn.errors import DDNError, TooLargeError
from ddn.formats.loading import load
from ddn.planning.budget import Budget
from ddn.planning.pomdp import exact, exact_backup
from ddn.planning.pomdp.belief_space import BeliefSpace, Place
from ddn.planning.pomdp.exact import exact_vectors
from ddn.planning.pomdp.lookahead import ExactLookahead
from ddn.planning.pomdp.pruning import greatest_lead, prune
from ddn.planning.pomdp.surfaces import Surface
from tests.oracles import build, optimum, random_spec

seeds = st.integers(0, 10**6)
TIGER = 19.3713684


def value_at_start(space, solved):
    roots, ended = space.start()
    return ended + sum(root.chance * (solved.surfaces[root.place].vectors @ root.belief).max() for root in roots)


def after_polls(count):
    polls = itertools.count()
    return lambda: next(polls) >= count


@pytest.fixture(scope="module")
def tiger():
    return load("tiger").to_pomdp()


def test_tiger_converges_to_nine_vectors(tiger):
    space = BeliefSpace(tiger)
    solved = exact_vectors(space)
    assert solved.converged
    assert solved.error <= 1e-6
    assert value_at_start(space, solved) == pytest.approx(TIGER, abs=2e-6)
    assert sorted(solved.surfaces[Place(0, 0)].actions) == [0] * 7 + [1, 2]


@pytest.mark.parametrize(
    ("horizon", "value", "most_states"), [(9, 6.423648476, 0), (9, 6.423648476, 6), (24, 13.256440209, 6)]
)
def test_tiger_to_a_horizon(tiger, monkeypatch, horizon, value, most_states):
    monkeypatch.setattr(exact_backup, "MOST_STATES_FOR_VERTICES", most_states)
    space = BeliefSpace(tiger, horizon)
    assert value_at_start(space, exact_vectors(space, precision=1e-9)) == pytest.approx(value, abs=2e-9)


@settings(max_examples=15)
@given(seeds, st.sampled_from([0, 6]), st.sampled_from([1e-9, 5.0]))
def test_the_bounds_hold_the_brute_force_value(seed, most_states, precision):
    spec = random_spec(seed, most_states=2)
    horizon = 3 if len(spec.sensors) + len(spec.states) + len(spec.decisions) < 5 else 2
    space = BeliefSpace(build(spec).to_pomdp(), horizon)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exact_backup, "MOST_STATES_FOR_VERTICES", most_states)
        solved = exact_vectors(space, precision=precision)
    assert solved.converged
    assert -1e-10 <= optimum(spec, horizon) - value_at_start(space, solved) <= solved.error + 1e-10


@settings(max_examples=15)
@given(seeds, st.sampled_from([1e-4, 1.0]))
def test_the_bounds_hold_the_limit_of_long_horizons(seed, precision):
    spec = random_spec(seed, most_states=1)
    assume(spec.horizon is None)
    spec.discount = 0.4
    pomdp = build(spec).to_pomdp()
    for_ever, long = BeliefSpace(pomdp), BeliefSpace(pomdp, 20)
    solved, limit = exact_vectors(for_ever, precision=precision), exact_vectors(long, precision=1e-3)
    assert solved.converged
    gap = value_at_start(long, limit) - value_at_start(for_ever, solved)
    assert -limit.error - 1e-6 <= gap <= solved.error + 1e-6


def test_each_vector_names_an_action_that_attains_it():
    space = BeliefSpace(load("pump").to_pomdp(), 2)
    solved, planner = exact_vectors(space), ExactLookahead(space)
    assert solved.surfaces.keys() >= {Place(layer, region) for layer in range(2) for region in range(space.targets)}
    for place, surface in solved.surfaces.items():
        beliefs = np.random.default_rng(0).dirichlet(np.full(surface.vectors.shape[1], 0.3), 200)
        best = (beliefs @ surface.vectors.T).argmax(1)
        chosen = np.searchsorted(space.branching(place).actions, surface.actions[best])
        values = planner.action_values(place, beliefs)
        assert values[np.arange(200), chosen] == pytest.approx(values.max(axis=1), abs=1e-6)


@pytest.mark.parametrize("polls", [0, 40, 600])
@pytest.mark.parametrize(("horizon", "value"), [(None, TIGER), (24, 13.256440209)])
def test_a_stop_leaves_true_bounds(tiger, horizon, value, polls):
    space = BeliefSpace(tiger, horizon)
    solved = exact_vectors(space, should_stop=after_polls(polls))
    assert not solved.converged
    assert len(solved.surfaces) == space.layers
    assert 0 <= value - value_at_start(space, solved) <= solved.error < np.inf


def test_a_precision_finer_than_the_arithmetic_ends_unconverged():
    space = BeliefSpace(load("grid").to_pomdp())
    solved = exact_vectors(space, precision=1e-300)
    assert not solved.converged
    assert solved.error < 1e-10
    assert value_at_start(space, solved) == pytest.approx(0.2965, abs=5e-5)


def test_incremental_pruning_takes_over_when_qhull_fails(tiger, monkeypatch):
    def fail(*_):
        raise spatial.QhullError

    monkeypatch.setattr(spatial, "HalfspaceIntersection", fail)
    space = BeliefSpace(tiger, 3)
    assert value_at_start(space, exact_vectors(space)) == pytest.approx(2.3098)


def test_no_discount_and_no_horizon_is_refused():
    with pytest.raises(DDNError, match="point-based"):
        exact_vectors(BeliefSpace(load("tiger", {"discount": 1}).to_pomdp()))


@pytest.mark.parametrize("precision", [0, -1, np.nan])
def test_a_precision_must_be_positive(tiger, precision):
    with pytest.raises(DDNError, match="precision"):
        exact_vectors(BeliefSpace(tiger), precision=precision)


@pytest.mark.parametrize(("model", "horizon"), [("pump", None), ("pump", 10), ("tiger", 150_000), ("tiger", 10**9)])
def test_too_big_a_problem_is_refused(monkeypatch, model, horizon):
    monkeypatch.setattr(exact, "MOST_WORK_A_STEP", 0.05)
    with pytest.raises(TooLargeError, match="point-based"):
        exact_vectors(BeliefSpace(load(model).to_pomdp(), horizon))


def test_pruning_drops_copies_and_what_only_a_mixture_covers():
    vectors = np.array([[4, 0, 1], [0, 4, 1], [1.9, 1.9, 1], [4, 0, 1], [3.5, 1, 1], [3, -1, 0]])
    kept, loss = prune(vectors, 1e-9, Budget())
    assert sorted(vectors[kept].tolist()) == [[0, 4, 1], [3.5, 1, 1], [4, 0, 1]]
    assert loss == 0


@pytest.mark.parametrize("tolerance", [1e-9, 0.05])
def test_pruning_loses_no_more_than_it_says(tolerance):
    rng = np.random.default_rng(0)
    vectors = np.sqrt(rng.dirichlet(np.ones(4), 300)) * rng.uniform(0.9, 1, (300, 1))
    kept, loss = prune(vectors, tolerance, Budget())
    beliefs = rng.dirichlet(np.full(4, 0.5), 5000)
    sampled = ((beliefs @ vectors.T).max(axis=1) - (beliefs @ vectors[kept].T).max(axis=1)).max()
    lead = greatest_lead(vectors, Surface(vectors[kept], kept), Budget())
    assert len(kept) < 200
    assert sampled - 1e-12 <= lead <= loss + 1e-9
    assert loss <= tolerance
