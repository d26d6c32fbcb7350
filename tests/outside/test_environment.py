"""The environment against Gymnasium's checker, the simulator, and brute force."""

import itertools
import pickle
import sys
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import ddn
from tests import oracles


def play(env, act, seed=None):
    """One episode: its observations, discounted return, last flags and last info."""
    observation, info = env.reset(seed=seed)
    seen, total = [observation], 0.0
    for step in itertools.count():
        observation, reward, terminated, truncated, info = env.step(act(observation))
        seen.append(observation)
        total += env.discount**step * reward
        if terminated or truncated:
            return seen, total, (terminated, truncated), info


def by_name(env, observation):
    return {name: number for name, number in zip(env.feature_names, observation.tolist(), strict=True) if number}


@pytest.mark.parametrize("name", ddn.bundled_networks())
def test_gymnasiums_checker_passes(name):
    network = ddn.load(name)
    for observe in ("readings", "belief"):
        env = gymnasium.make("ddn.outside.gymnasium_env:ddn/Network-v0", network=network, observe=observe)
        with warnings.catch_warnings(action="error"):
            check_env(env.unwrapped)


@pytest.mark.parametrize("seed", range(40))
def test_an_agent_meets_the_same_episodes_in_the_environment_and_the_simulator(seed):
    """The agent reacts to every feature and remembers, so any difference in what it is shown changes its return."""
    network, observe = oracles.build(oracles.random_spec(seed)), ("readings", "belief", "joint")[seed % 3]
    env = ddn.environment(network, observe, steps=4)
    weights = np.random.default_rng(seed).normal(size=(len(env.feature_names), len(env.model.decisions)))

    def predict(observations, memory):
        memory = observations @ weights + (0 if memory is None else memory)
        return (np.sin(7 * memory + 1) > 0).astype(int), memory

    run = ddn.simulate(network, ddn.GymPolicy(predict, observe), steps=4, episodes=6, seed=seed, keep=6)
    for number, episode in enumerate(run.episodes):
        held = [None]

        def act(observation, held=held):
            action, held[0] = predict(observation, held[0])
            return action

        seen, total, flags, info = play(env, act, None if number else seed)
        terminated = bool(episode.ending or env.model.horizon)
        assert total == pytest.approx(episode.discounted_return, abs=1e-9)
        assert (flags, info.get("ending")) == ((terminated, not terminated), episode.ending)
        assert len(seen) - 1 == max(run.lengths[number], 1) and all(each in env.observation_space for each in seen)


def test_final_utilities_are_paid_at_the_horizon_and_not_when_cut_short():
    idle = np.array([0, 0])
    whole, short = ddn.environment("troubleshooting"), ddn.environment("troubleshooting", steps=3)
    returns = ddn.simulate(ddn.load("troubleshooting"), "default", episodes=5, seed=2).returns
    assert [play(whole, lambda _: idle, None if k else 2)[1] for k in range(5)] == returns.tolist() and returns.any()
    assert play(short, lambda _: idle, 2)[1:3] == (0, (False, True))
    with pytest.raises(ddn.DDNError, match="call `reset`"):
        short.step(idle)


def test_an_ending_that_holds_from_the_start_is_paid_in_full_by_the_first_step():
    network = ddn.DynamicDecisionNetwork(discount=0.5)
    network.add_decision("job", ["none", "mend"])
    network.add_state("part", ["ok", "gone"], initial="gone", next="ok")
    network.add_utility("cost", [{"if": {"job": "mend"}, "then": -1}])
    network.add_ending("scrap", {"part": "gone"}, 7)
    assert play(ddn.environment(network), lambda _: 1)[1:3] == (7, (True, False))


def test_readings_show_the_start_the_last_action_and_no_silent_sensor():
    env = ddn.environment("diagnosis")
    assert by_name(env, env.reset(seed=0)[0]).keys() - {"fever=no", "fever=yes"} == {"treated=no"}
    assert env.reset(seed=0)[0].sum() == 2
    names = by_name(env, env.step(1)[0]).keys()
    assert len(names) == 3 and names - {"lab_result=negative", "lab_result=positive"} == {"treated=no", "action=test"}


def test_the_belief_is_bayes_rule_on_the_readings():
    readings, belief, odds = ddn.environment("tiger"), ddn.environment("tiger", "belief"), 1
    readings.reset(seed=3)
    assert belief.reset(seed=3)[0].tolist() == [0.5, 0.5]
    for _ in range(6):
        odds *= 0.85 / 0.15 if "growl=left" in by_name(readings, readings.step(0)[0]) else 0.15 / 0.85
        observation, *_, info = belief.step(0)
        assert by_name(belief, observation)["tiger=left"] == pytest.approx(odds / (1 + odds)) and info["exact"]


def test_the_joint_belief_keeps_what_the_marginals_lose():
    env = ddn.environment("troubleshooting", "joint")
    shown = by_name(ddn.environment("troubleshooting"), ddn.environment("troubleshooting").reset(seed=1)[0])
    belief = ddn.Filter(env.model).start(dict(name.split("=") for name in shown))
    case = {"battery": "weak", "filter": "ok", "plugs": "fouled"}
    joint = by_name(env, env.reset(seed=1)[0])
    assert joint["battery=weak, filter=ok, plugs=fouled"] == pytest.approx(belief.probability(case))
    assert by_name(env, env.step([0, 0])[0])["step"] == 0.25


def test_nothing_but_the_reward_depends_on_an_unread_state():
    for observe in ("readings", "belief", "joint"):
        shown = []
        for side in ("left", "right"):
            network = ddn.DynamicDecisionNetwork(discount=0.9)
            network.add_decision("door", ["a", "b"])
            network.add_state("tiger", ["left", "right"], initial=[0.5, 0.5], next=[0.5, 0.5])
            network.add_utility("pay", [{"if": {"tiger": side}, "then": 1}])
            env = ddn.environment(network, observe, steps=5)
            shown += [play(env, lambda _: 0, seed) for seed in range(4)]
        assert len({total for _, total, _, _ in shown}) > 1
        assert len({repr((seen, info)) for seen, _, _, info in shown}) == 1


def test_seeds_repeat_and_unseeded_environments_differ():
    first, second = ddn.environment("tiger"), ddn.environment("tiger")
    assert play(first, lambda _: 1)[1] != play(second, lambda _: 1)[1]
    runs = [[play(env, lambda _: 1, seed)[1] for seed in (5, None)] for env in (first, second)]
    assert runs[0] == runs[1] and runs[0][0] != runs[0][1]


@pytest.fixture(scope="module")
def roadworks():
    network = ddn.DynamicDecisionNetwork(discount=0.9)
    network.add_decision("work", ["none", "paint", "weld"], default="none")
    network.add_decision("traffic", ["open", "closed"], default="open")
    network.add_state("weather", ["dry", "wet"], initial=[0.5, 0.5], next=[0.5, 0.5], observed=True)
    network.add_utility("done", [{"if": {"work": "weld"}, "then": 1}])
    network.forbid({"work": "weld", "traffic": "open"})
    network.forbid({"work": "paint", "weather": "wet"})
    network.forbid({"traffic": "open", "step": 2})
    return network


def test_masks_close_just_the_options_that_no_allowed_action_has(roadworks):
    env = ddn.environment(roadworks)
    for seed in range(4):
        observation, info = env.reset(seed=seed)
        for step in range(4):
            expected = [[1, "weather=dry" in by_name(env, observation), 1], [step != 2, 1]]
            assert [each.tolist() for each in info["action_mask"]] == expected
            assert env.action_masks().tolist() == expected[0] + expected[1]
            observation, reward, *_, info = env.step([2, 1])
            assert reward == 1 and "trimmed_to" not in info


def test_a_forbidden_action_is_trimmed_or_refused(roadworks):
    env = ddn.environment(roadworks)
    env.reset(seed=0)
    observation, reward, *_, info = env.step([2, 0])
    assert (reward, info["trimmed_to"]) == (0, {"work": "none", "traffic": "open"})
    assert "work=none" in by_name(env, observation)
    env.step([0, 0])
    assert env.step([0, 0])[4]["trimmed_to"]["traffic"] == "closed"
    strict = ddn.environment(roadworks, forbidden="raise")
    strict.reset(seed=0)
    with pytest.raises(
        ddn.DDNError, match="at step 0 the agent chose work=weld, traffic=open, which the model forbids"
    ):
        strict.step([2, 0])
    assert strict.step([2, 1])[1] == 1


def test_a_crew_takes_the_first_jobs_and_a_storm_closes_them_all():
    env, weathers = ddn.environment("wind_farm"), set()
    observation, info = env.reset(seed=0)
    for _ in range(20):
        weathers.add(calm := "weather=calm" in by_name(env, observation))
        assert np.array(info["action_mask"]).tolist() == [[1, calm, calm]] * 50
        observation, *_, info = env.step([0] * 10 + [2] * 40)
        assert env.model.jobs(info["trimmed_to"]) == {f"turbine{k}.job": "repair" for k in (11, 12, 13) if calm}
    assert len(weathers) == 2


@pytest.mark.parametrize(
    ("name", "action", "words"),
    [
        ("tiger", 3, "gave 3 for action, whose options are 0 to 2: listen, open_left"),
        ("tiger", -1, "gave -1 for action"),
        ("tiger", 1.0, "give an integer"),
        ("tiger", "listen", "the agent gave 'listen'"),
        ("tiger", None, "the agent gave None"),
        ("pump", [0], r"integers of shape \(2,\)"),
        ("pump", [0, [1]], r"integers of shape \(2,\)"),
    ],
)
def test_an_invalid_action_is_refused(name, action, words):
    env = ddn.environment(name)
    env.reset()
    with pytest.raises(ddn.DDNError, match=words):
        env.step(action)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"observe": "beliefs"}, "did you mean 'belief'"),
        ({"observe": "joint"}, 'the limit is 1,000,000; use observe="belief"'),
        ({"forbidden": "ignore"}, "use one of: trim, raise"),
        ({"steps": 0}, "`steps` is a whole number"),
    ],
)
def test_bad_settings_are_refused(settings, words):
    with pytest.raises(ddn.DDNError, match=words):
        ddn.environment("wind_farm", **settings)


def test_without_gymnasium_the_cure_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(ddn.DDNError, match=r"\.\[gymnasium\]"):
        ddn.environment("tiger")


@pytest.mark.parametrize("name", ["pump", "plant", "troubleshooting", "diagnosis"])
@pytest.mark.parametrize("observe", ["belief", "joint"])
def test_the_flat_belief_of_a_small_model_is_the_general_filters(name, observe, monkeypatch):
    flat = ddn.environment(name, observe, steps=6)
    monkeypatch.setattr("ddn.outside.flat_belief._MOST_STATES", 0)
    general = ddn.environment(name, observe, steps=6)
    assert flat._flat and not general._flat
    flat.action_space.seed(0)
    assert flat.reset(seed=3)[0] == pytest.approx(general.reset(seed=3)[0], abs=1e-6)
    for _ in range(30):
        action = flat.action_space.sample()
        (seen, *outcome, _), (expected, *expected_outcome, _) = flat.step(action), general.step(action)
        assert seen == pytest.approx(expected, abs=1e-6) and outcome == expected_outcome
        if any(outcome[1:]):
            assert flat.reset()[0] == pytest.approx(general.reset()[0], abs=1e-6)


def test_late_episodes_and_a_copy_meet_the_simulators_random_numbers():
    env = ddn.environment("pump", "belief", steps=3)
    returns = []
    for number in range(600):
        env = pickle.loads(pickle.dumps(env)) if number == 300 else env
        env.reset(seed=None if number else 5)
        returns.append(sum(env.discount**step * env.step(np.zeros(2, int))[1] for step in range(3)))
    assert returns == pytest.approx(ddn.simulate(ddn.load("pump"), "default", steps=3, episodes=600, seed=5).returns)


def test_a_remembered_action_lets_no_wrong_one_through():
    env = ddn.environment("tiger")
    env.reset(seed=0)
    env.step(1)
    for wrong in (True, 1.0, np.array([1.0])):
        with pytest.raises(ddn.DDNError, match="give an integer"):
            env.step(wrong)
