"""The choice of one action for each item, against enumeration."""

import itertools

import numpy as np
import pytest

from ddn.analysis.fleets.knapsack import best_choice, tightest
from ddn.planning.capped.knapsack import Allotment, Problem, allot


def instance(seed):
    random = np.random.default_rng(seed)
    items = 6
    values = random.normal(50, 60, (items, 4)).round(seed % 2 * 3 - 1)  # coarse ones tie
    demands = np.stack([random.integers(0, 3, (items, 4)), random.choice([8, 150, 400], (items, 4))], axis=2) * 1.0
    values[:, 0] = demands[:, 0] = 0
    values[random.random(items) < 0.15, 0] = -np.inf
    limits = np.array([random.choice([2, 4, np.inf]), random.choice([160, 600, np.inf])])
    choices = np.array(list(itertools.product(range(4), repeat=items)))
    return (
        values,
        demands,
        limits,
        values[range(items), choices].sum(axis=1),
        demands[range(items), choices].sum(axis=1),
    )


@pytest.mark.parametrize("seed", range(60))
def test_the_choice_is_the_best_and_the_tightest_limits_are_the_least(seed):
    values, demands, limits, totals, used = instance(seed)
    offered = used[totals > -np.inf]
    crew, cap = tightest(values, demands, limits[0])
    assert crew == offered[:, 0].min()
    assert cap == offered[offered[:, 0] <= max(crew, limits[0]), 1].min()
    limits = np.maximum(limits, [crew, cap])
    choice = best_choice(values, demands, limits)
    assert (demands[range(6), choice.chosen].sum(axis=0) <= limits).all()
    assert values[range(6), choice.chosen].sum() == pytest.approx(totals[(used <= limits).all(axis=1)].max())
    assert choice.gap == 0


def test_the_quick_choice_keeps_to_the_limits_and_loses_little():
    found = best = 0
    for values, demands, limits, totals, used in map(instance, range(60)):
        if np.isfinite(values).all():
            result = Allotment.blank(1, 6)
            allot(Problem(values[None], np.arange(6)[None], demands, limits[None]), result, 3, 2.0)
            assert (demands[range(6), result.chosen[0]].sum(axis=0) == result.used[0]).all()
            assert (result.used <= limits).all()
            found += values[range(6), result.chosen[0]].sum()
            best += totals[(used <= limits).all(axis=1)].max()
    assert 0.98 * best < found <= best + 1e-6


def test_a_cheap_job_does_not_crowd_out_a_far_better_one():
    values = np.array([[[0, 30.0], [0, 200]]])
    demands = np.array([[[0, 0], [1, 8.0]], [[0, 0], [1, 150]]])
    result = Allotment.blank(1, 2)
    allot(Problem(values, np.arange(2)[None], demands, np.array([[np.inf, 150]])), result, 1, 1.0)
    assert result.chosen.tolist() == [[0, 1]]
