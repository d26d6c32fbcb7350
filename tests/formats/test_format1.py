"""Files in format 1 must open in every later release. Never write the ones in format1/ again."""

from pathlib import Path

import pytest

import ddn

FOLDER = Path(__file__).with_name("format1")


def opened(name):
    network = ddn.load(FOLDER / f"{name}.yaml")
    return network, ddn.load_policy(network, FOLDER / f"{name}.npz")


def test_a_policy_by_state():
    advice = ddn.Agent(*opened("grid")).decide()
    assert (advice.action, round(advice.value, 4)) == ({"move": "north"}, 0.2965)


def test_a_policy_by_vectors():
    network, solution = opened("diagnosis")
    run = ddn.simulate(network, solution, episodes=4000)
    assert run.mean_return == pytest.approx(ddn.solve(network).lower, abs=4 * run.standard_error)


def test_a_policy_by_decomposition():
    network, solution = opened("plant")
    run = ddn.simulate(network, solution, episodes=300)
    spread = 4 * (run.standard_error + solution.standard_error)
    assert run.mean_return == pytest.approx(solution.estimate, abs=spread)
