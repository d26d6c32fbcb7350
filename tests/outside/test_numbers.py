"""Gaussian sensors reach outside agents as numbers, and never as the planners' bins."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.stats import norm

import ddn

MODEL = """
discount: 0.9
read_at_start: true
decisions:
  probe: {options: [no, yes], default: no}
state:
  bearing: {values: [good, worn], initial: [0.5, 0.5], next: {given: [bearing], table: [[1, 0], [0, 1]]}}
sensors:
  temperature:
    reading:
      - {if: {bearing: good}, then: {mean: 60, sd: 2}}
      - {then: {mean: 63, sd: 5}}
  lamp: {values: [off, on], reading: [0.5, 0.5]}
  shake:
    columns: [radial, axial]
    when: {probe: yes}
    covariance: [[1, 0.5], [0.5, 2]]
    reading:
      - {if: {bearing: good}, then: {mean: [-20, 0]}}
      - {then: {mean: [-19, 1]}}
utilities:
  cost: [{if: {probe: yes}, then: -1}]
"""


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    path = tmp_path_factory.mktemp("numbers") / "bearing.yaml"
    path.write_text(MODEL)
    return ddn.load(path)


def test_the_environment_and_the_policies_show_the_simulators_numbers(network):
    batches, turns = [], []

    def predict(observations, memory):
        batches.append(observations[0])
        return [len(batches) % 2], None

    def act(turn, memory):
        turns.append(turn.readings)
        return ("yes", "no")[turn.step % 2]

    history = ddn.simulate(network, ddn.GymPolicy(predict), steps=3, seed=4).episodes[0].history
    ddn.simulate(network, ddn.MemoryPolicy(act), steps=3, seed=4)
    env = ddn.environment(network)
    seen = [env.reset(seed=4)[0], env.step(1)[0], env.step(0)[0]]
    assert np.array_equal(seen, batches) and all(each in env.observation_space for each in seen)
    assert len(env.feature_names) == 10
    for row, observation in enumerate(seen):
        shown, numbers = dict(zip(env.feature_names, observation, strict=True)), history.measured(row)
        assert len(numbers) == (1, 3, 1)[row] and turns[row] == numbers | {"lamp": history.read(row)["lamp"]}
        for column in ("temperature", "radial", "axial"):
            assert (shown[column], shown[f"{column} read"]) == (np.float32(numbers.get(column, 0)), column in numbers)


def test_the_belief_uses_the_number_itself(network):
    env = ddn.environment(network)
    temperature = env.reset(seed=1)[0][env.feature_names.index("temperature")]
    densities = norm.pdf(temperature, [60, 63], [2, 5])
    assert ddn.environment(network, "belief").reset(seed=1)[0] == pytest.approx(densities / densities.sum(), rel=1e-4)


def test_a_language_model_is_told_of_numbers(network):
    sent = []
    ddn.simulate(network, ddn.ChatPolicy(lambda messages: sent.extend(messages) or "no"), steps=1)
    assert "- radial: a number" in sent[0]["content"] and '"temperature": 6' in sent[1]["content"]


def test_gymnasiums_checker_passes(network):
    env = gymnasium.make("ddn.outside.gymnasium_env:ddn/Network-v0", network=network)
    with warnings.catch_warnings(action="error"):
        check_env(env.unwrapped)
