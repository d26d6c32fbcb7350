"""Planning within limits on risk and spending, against linear programs over all histories."""

import re
from dataclasses import replace

import numpy as np
import pytest

import ddn
from benchmarks import constrained
from ddn.planning.constrained import measuring, points
from tests.limit_oracles import Histories
from tests.marks import slow
from tests.oracles import build, random_spec

KINDS = ("risk", "entry_risk", "budget")


def limited(spec, limits, amounts):
    options = {kind: {} for kind in KINDS}
    for (kind, subject), amount in zip(limits, amounts, strict=True):
        options[kind][f"u{subject}" if kind == "budget" else f"{subject[0]}=v{subject[1]}"] = amount
    return build(spec).with_limits(**options)


def random_case(seed, count, steps=3, hidden=True):
    """A model on which every decision matters, and limits that lie between the tightest and a loose one."""
    spec = random_spec(seed, hidden=hidden, most_states=2)
    spec.sensors = spec.sensors[:1]
    random = np.random.default_rng(seed)
    name = spec.ending[0] if spec.ending else spec.states[0]
    parents, table = spec.initial[name]
    spec.initial[name] = parents, 0.5 * table + 0.5 * np.eye(spec.sizes[name])[1]  # or it might begin by ending
    parents, table = spec.next[name]
    if spec.decisions[0] not in parents:
        table = table * (0.05 + random.random((2, *table.shape)))
        spec.next[name] = [spec.decisions[0], *parents], table / table.sum(axis=-1, keepdims=True)
    if not hidden:
        spec = replace(spec, sensors=[], utilities=spec.utilities[:1] * 2, horizon=None, final=[], discount=0.6)
        spec.utilities[1] = spec.utilities[1][0], random.normal(size=spec.utilities[1][1].shape) * 5
    spec.utilities = [each for each in spec.utilities if {*each[0]}.isdisjoint({"s0", "s1"} - {*spec.sensors})]
    kinds = sorted(random.permutation(3)[:count])
    limits = [(KINDS[k], 0 if KINDS[k] == "budget" else (name, 0)) for k in kinds]
    percepts = np.prod([spec.sizes[name] for name in (*spec.observed, *spec.sensors)])
    steps -= int(hidden and percepts * 2 ** len(spec.decisions) > 12)  # or the histories take too long to list
    histories = Histories(spec, limits, steps, merged=not hidden)
    amounts = [None] * count
    for number, (kind, _) in enumerate(limits):
        amounts[number] = histories.tightest(number, amounts) + random.uniform(0.1, 1) * (
            2 if kind == "budget" else 0.02
        )
        amounts[number] = amounts[number] if kind == "budget" else min(amounts[number], 1)
    return spec, limits, amounts, histories


@pytest.mark.parametrize("seed", [*range(5), *slow(range(5, 24))])
def test_values_equal_a_linear_program_over_all_histories(seed):
    spec, limits, amounts, histories = random_case(seed, 1 + seed % 3)
    solution = ddn.solve(limited(spec, limits, amounts), horizon=histories.steps)
    best = histories.best(amounts)
    assert solution.converged
    assert (solution.lower, solution.upper) == pytest.approx((best, best), rel=1e-6, abs=1e-6)
    for number, outcome in enumerate(solution.limits):
        assert not outcome.is_broken
        lifted, eased = ([*amounts[:number], each, *amounts[number + 1 :]] for each in (None, amounts[number] + 1e-5))
        assert outcome.cost == pytest.approx(histories.best(lifted) - best, abs=1e-5)
        assert outcome.price == pytest.approx((histories.best(eased) - best) / 1e-5, rel=0.01, abs=1e-3)


@pytest.mark.parametrize("seed", [*range(30, 31), *slow(range(31, 36))])
def test_sampled_beliefs_reach_the_same_value(seed, monkeypatch):
    monkeypatch.setattr(points, "_MOST_LISTED", 0)
    spec, limits, amounts, histories = random_case(seed, 2)
    solution = ddn.solve(limited(spec, limits, amounts), horizon=histories.steps, work=0.5)
    best = histories.best(amounts)
    assert solution.lower - 1e-6 <= best <= solution.upper + 1e-6
    assert solution.upper - solution.lower < 1e-2


@pytest.mark.parametrize("seed", [42, 47, *slow([40, 41, 43, 44, 45, 46])])
def test_with_no_horizon_the_bounds_hold_the_value_of_a_long_program(seed):
    spec, limits, amounts, histories = random_case(seed, 1 + seed % 2, steps=40, hidden=False)
    solution = ddn.solve(limited(spec, limits, amounts), work=1)
    best = histories.best(amounts)
    assert solution.lower - 1e-5 <= best <= solution.upper + 1e-5
    assert solution.lower == pytest.approx(best, rel=0.02, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(50, 53), *slow(range(53, 58))])
@pytest.mark.parametrize("is_listed", [True, False])
def test_simulation_keeps_to_the_limits_and_earns_the_value(seed, is_listed, monkeypatch):
    spec, limits, amounts, histories = random_case(seed, 2)
    network = limited(spec, limits, amounts)
    solution = ddn.solve(network, horizon=histories.steps)
    monkeypatch.setattr(measuring, "is_listable", lambda model: is_listed)
    found = measuring.measured(network.compile(), solution.policy, None)
    for simulated, exact in zip(found.outcomes, solution.limits, strict=True):
        assert simulated.level == pytest.approx(exact.level, abs=4 * simulated.standard_error + 1e-9)
    assert found.earned.mean == pytest.approx(solution.lower, abs=4 * found.earned.standard_error + 1e-9)


@pytest.mark.parametrize("seed", [*range(60, 64), *slow(range(64, 68))])
def test_a_limit_that_cannot_be_met_is_refused_with_the_tightest_that_can(seed):
    spec, limits, _, histories = random_case(seed, 1)
    tightest = histories.tightest(0, [None])
    too_tight = tightest - (1 if limits[0][0] == "budget" else tightest / 2)
    if too_tight > tightest - 1e-6:
        assert ddn.solve(limited(spec, limits, [0]), horizon=histories.steps).lower == pytest.approx(
            histories.best([0])
        )
        return
    with pytest.raises(ddn.DDNError, match="no policy keeps to the limit; the tightest that can be met") as refusal:
        ddn.solve(limited(spec, limits, [too_tight]), horizon=histories.steps)
    stated = float(re.search(r"met is (\S+) for", str(refusal.value))[1])
    assert tightest - 1e-9 <= stated <= tightest + 2e-3 * abs(tightest)
    assert not ddn.solve(limited(spec, limits, [stated]), horizon=histories.steps).limits[0].is_broken


@pytest.mark.parametrize("seed", [*range(70, 72), *slow(range(72, 76))])
def test_the_curve_is_the_programs_value_at_each_amount(seed):
    spec, limits, amounts, histories = random_case(seed, 1 + seed % 2)
    found = ddn.trade_off(limited(spec, limits, amounts), horizon=histories.steps)
    assert found.exact and len(found.to_frame()) == sum(map(len, found.curves.values()))
    for number, curve in enumerate(found.curves.values()):
        free = histories.best([*amounts[:number], None, *amounts[number + 1 :]])
        for point in curve:
            best = histories.best([*amounts[:number], point.at_most + 1e-9, *amounts[number + 1 :]])
            assert (point.value, point.cost) == pytest.approx((best, free - best), abs=1e-5)


@pytest.mark.parametrize("name", ["mini-hall2", "cheese.95"])
@pytest.mark.parametrize("moves", [2, *slow([1, 3, 4])])
def test_published_optima(public_data, name, moves):
    solution = ddn.solve(constrained.with_a_budget(public_data / "models" / "pomdp", name, moves))
    published, _ = constrained.PUBLISHED[name][moves - 1]
    assert (solution.lower, solution.upper) == pytest.approx((published, published), abs=0.005)


@pytest.mark.slow
def test_the_crack_meets_a_yearly_chance_for_less_than_any_fixed_interval():
    network = ddn.load("crack").with_limits(entry_risk={"depth=20": 0.001})
    solution = ddn.solve(network, work=3)
    best = constrained.best_interval(network, 0.001)
    assert -solution.lower < best.cost
    assert solution.limits[0].level <= 0.001 * (1 + 1e-8)

    class Entries:
        def __init__(self, episodes):
            self.counts, self.held = [], False

        def see(self, moment):
            held = moment.states[:, 0] == 40
            self.counts.append((held & ~self.held).sum())
            self.held = held

        def result(self):
            return self.counts

    run = ddn.simulate(network, solution, steps=150, episodes=10_000, keep=0, watch=Entries)
    by_decade = np.sum(run.watched, axis=0)[1:].reshape(-1, 10).sum(axis=1)
    assert by_decade.max() < 100 + 4 * np.sqrt(100)
    assert run.mean_return == pytest.approx(solution.lower, abs=4 * run.standard_error)
