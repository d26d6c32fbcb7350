"""Learning from public records, as benchmarks/records.py does it."""

import numpy as np
import pytest

import ddn
from benchmarks import records


def test_bus_engines_give_the_published_increments_and_the_best_policy(public_data):
    fit, costs, _ = records.bus_engines(public_data / "logs" / "rust_bus_engines")
    increments = np.array([1682, 2555, 55]) / 4292
    assert list(fit.network.parameters.values()) == pytest.approx(increments[:2], abs=1e-8)
    solution = ddn.solve_mdp(fit.network.to_mdp())
    threshold, values = records.best_threshold(increments, costs, 0.9999)
    assert solution.converged
    assert 0 < threshold < 90
    assert solution.actions_at(0).tolist() == [state >= threshold for state in range(90)]
    assert solution.values == pytest.approx(values, abs=1e-4)


@pytest.mark.slow
def test_bridges_are_predicted_better_than_by_any_counted_chain(public_data):
    halves = records.bridge_bands(public_data / "logs" / "ontario_bridges")
    learned = records.learned_chain(*halves, paces=3)
    for counted in records.counted_chains(*halves).values():
        assert len(counted) == len(learned)
        assert learned.sum() > counted.sum() + 100


@pytest.mark.slow
def test_turbofans_lives_are_predicted_as_well_as_by_a_published_lstm(public_data):
    scores = records.turbofans(public_data / "logs" / "cmapss_fd001", stages=40, speeds=3)  # small, to be quick
    assert scores["RMSE, labels capped"] <= 16.1
    assert scores["90% interval: covers, %"] >= 85
    assert scores["mean width"] < 90
