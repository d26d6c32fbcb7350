"""The tuned rivals, against the rules that a maintenance planner would write by hand."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

import ddn
from ddn.cli import main
from ddn.planning.budget import Budget
from ddn.planning.rules.reading import rule_policy
from ddn.planning.rules.tuning import best_rule
from ddn.planning.wear import wear_in
from tests.marks import slow

SPARE = Path(__file__).parents[1] / "planning/cases/spare.yaml"
BRIDGE = Path(__file__).parents[1] / "formats/records/bridge.yaml"
WEAR = """[{if: {%s}, then: good}, {if: {%s: good}, then: [0.9, 0.1, 0]}, {if: {%s: worn}, then: [0, 0.8, 0.2]},
    {then: failed}]"""


def network(text):
    return ddn.DynamicDecisionNetwork.from_document(yaml.load(text, yaml.BaseLoader))


def part(name, job, observed=True):
    moves = WEAR % (job, name, name)
    return f"{name}: {{values: [good, worn, failed], initial: good, observed: {observed}, next: {moves}}}"


def test_the_rival_keeps_one_spare_and_fits_it_on_failure(tmp_path):
    saved = tmp_path / "best.yaml"
    arguments = [
        str(SPARE),
        "--policies",
        "run_to_failure",
        "--episodes",
        "20",
        "--steps",
        "60",
        "--save-rules",
        str(saved),
        "--json",
    ]
    assert json.loads(CliRunner().invoke(main, ["compare", *arguments]).output)["failure"] == "wear=failed"
    spare = ddn.load(SPARE)

    def by_hand(belief):
        fits = belief["wear"]["failed"] > 0.5 and belief["spare"]["shelf"]
        return {"job": "replace", "order": "yes"} if fits else {"order": "yes" if belief["spare"]["none"] else "no"}

    result = ddn.compare(spare, policies=[by_hand, ddn.load_rules(spare, saved)], steps=60, episodes=10)
    assert result.rivals[0].returns.tolist() == result.reference.returns.tolist()


@pytest.mark.slow
def test_the_rival_looks_each_time_and_rebuilds_unless_good():
    bridge = ddn.load(BRIDGE)
    rules = [{"if": {"look": ["fair", "poor"]}, "then": {"repair": "rebuild"}}, {"then": {"inspect": "visual"}}]
    result = ddn.compare(bridge, policies=[ddn.load_rules(bridge, rules), "inspection"], episodes=100)
    assert result["inspection"].saving == pytest.approx(0, abs=0.5)


def test_every_part_is_covered_when_one_decision_names_it():
    names = ["battery", "belt", "fan"]
    costs = [f"{n}: [{{if: {{{n}: failed}}, then: -99}}, {{if: {{fix: {n}}}, then: -3}}]" for n in names]
    model = network(f"""
        discount: 0.8
        decisions: {{fix: {{options: [none, {", ".join(names)}], default: none}}}}
        state: {{{", ".join(part(name, f"fix: {name}") for name in names)}}}
        utilities: {{{", ".join(costs)}}}
    """).compile()
    policy = best_rule(model, Budget(0.1))
    worn = [{"if": {name: ["worn", "failed"]}, "then": {"fix": name}} for name in names]
    assert policy.rules[-1] == {"worst_first": worn} and not policy.looks_back
    assert rule_policy(model, json.loads(json.dumps(policy.rules)), "").rules == policy.rules
    assert ddn.compare(model, policies=["default"], steps=200, episodes=2)["default"].failures == 3


@pytest.mark.slow
def test_a_shared_stock_is_ordered_up_to_a_level():
    pool = network(f"""
        discount: 0.9
        components:
          pump:
            count: 12
            decisions: {{job: {{options: [none, replace], default: none}}}}
            state: {{{part("health", "job: replace")}}}
            utilities: {{down: [{{if: {{health: failed}}, then: -100}}]}}
        decisions: {{order: {{options: [0, 1, 2, 3], default: 0}}}}
        counts: {{used: {{of: pump, if: {{job: replace}}}}}}
        state:
          coming: {{values: [0, 1, 2, 3], observed: true, initial: 1, next: order}}
          stock:
            values: [0, 1, 2, 3, 4, 5, 6]
            observed: true
            initial: 0
            next: min(max(stock - used, 0) + coming, 6)
        forbidden: [{{used: stock + 1..}}]
        utilities: {{buy: -10 * order, hold: -4 * stock}}
    """)
    (wear,) = wear_in(pool.compile())
    assert len(wear.states) == 12
    policy = best_rule(pool.compile(), Budget(0.3))
    history = ddn.simulate(pool, policy, steps=60).episodes[0].history
    orders = history.actions[1:, 0]
    position = history.readings[:-1, :2].sum(axis=1) - history.actions[1:, 1:].sum(axis=1) + orders
    assert set(position[orders < 3][2:]) in ({2}, {3}, {4}, {5})


def test_jobs_that_take_time_or_need_a_crew_are_found():
    model = network(f"""
        discount: 0.8
        decisions:
          job: {{options: [none, send], default: none}}
          crane: {{options: [idle, hired], default: idle}}
        state:
          {part("motor", "shop: last")}
          shop:
            values: [out, first, last]
            observed: true
            initial: out
            next: [{{if: {{job: send}}, then: first}}, {{if: {{shop: first}}, then: last}}, {{then: out}}]
        forbidden: [{{job: send, crane: idle}}]
        utilities: {{down: [{{if: {{motor: failed}}, then: -50}}], hire: [{{if: {{crane: hired}}, then: -5}}]}}
    """).compile()
    rule = {"if": {"motor": ["worn", "failed"], "shop": ["out"]}, "then": {"job": "send", "crane": "hired"}}
    assert rule in best_rule(model, Budget(0.1)).rules


@pytest.mark.slow
def test_one_visit_inspects_and_repairs():
    visits = network("""
        discount: 0.7
        decisions: {look: {options: [no, yes], default: no}, fix: {options: [no, yes], default: no, after: finding}}
        state:
          seal:
            values: [sound, cracked]
            initial: [0.6, 0.4]
            next: [{if: {fix: no, seal: cracked}, then: cracked}, {then: [0.7, 0.3]}]
        sensors: {finding: {values: [clear, crack], when: {look: yes}, reading: {given: [seal], table: [1, 0, 0, 1]}}}
        utilities: {work: [{if: {fix: yes}, then: -20}], leak: [{if: {seal: cracked, fix: no}, then: -60}]}
    """)
    on_sight = {"if": {"finding": "crack"}, "then": {"fix": "yes"}}
    by_hand = ddn.load_rules(visits, [on_sight, {"then": {"look": "yes"}}])
    assert ddn.compare(visits, policies=[by_hand, "inspection"], steps=6, episodes=50)["inspection"].saving == 0
    now_and_then = ddn.load_rules(visits, [on_sight, {"if": {"step": {"every": 3}}, "then": {"look": "yes"}}])
    looks, fixes = ddn.simulate(visits, now_and_then, steps=30).episodes[0].history.actions[1:].T
    assert fixes.any() and (fixes <= looks).all()


@pytest.mark.parametrize("start", ["none", "due3"])
def test_a_spare_on_its_shelf_is_no_failure(start):
    spare = ddn.load(SPARE)
    spare.set_table("spare", start)
    assert [wear.states[0].name for wear in wear_in(spare.compile())] == ["wear"]


def test_a_failure_that_is_not_plain_is_asked_for_or_stated():
    text = """
        state:
          lamp: {values: [lit, out], initial: lit, next: [0.9, 0.1]}
          oven: {values: [cold, warm], initial: cold, next: [{if: {oven: cold}, then: [0.5, 0.5]}, {then: warm}]}
          age: {values: [0, 1], observed: true, initial: 0, next: [{if: {age: 0}, then: 1}, {then: 1}]}
        utilities: {bread: [{if: {oven: warm}, then: 5}]}
    """
    bakery = network(text)
    with pytest.raises(ddn.DDNError, match="`failures`"):
        ddn.forecast(bakery)
    bakery.failures = {"lamp": "out"}
    assert ddn.forecast(bakery).mean_steps == pytest.approx(10)
    assert best_rule(bakery.compile(), Budget()) is None


SEAL_MOVES = np.array([[0.88, 0.12, 0], [0, 0.7, 0.3], [0, 0, 1]])
SEAL = f"""
    discount: 0.95
    horizon: 12
    decisions: {{job: {{options: [none, test, swap], default: none}}}}
    state:
      seal:
        values: [good, worn, torn]
        initial: good
        next: {{given: [job, seal], table: {[SEAL_MOVES.tolist()] * 2 + [[[1, 0, 0]] * 3]}}}
    sensors:
      dye:
        values: [clear, stained]
        when: {{job: test}}
        reading: {{given: [seal], table: [[0.95, 0.05], [0.1, 0.9], [0.1, 0.9]]}}
    utilities: {{work: {{given: [job], table: [0, -1, -20]}}, loss: [{{if: {{seal: torn}}, then: -10}}]}}
"""


def seal_under(swaps, tests):
    """Exactly, the cost and the highest chance of a tear, for two functions of the belief and the step."""
    histories = [np.array([1.0, 0, 0])]  # each with its chance
    cost = peak = 0.0
    for step in range(12):
        following = []
        tears = 0.0
        for joint in histories:
            job = 2 if swaps(joint / joint.sum(), step) else int(tests(joint / joint.sum(), step))
            cost += 0.95**step * ([0, 1, 20][job] * joint.sum() + 10 * joint[2])
            tears += 0.3 * joint[1] * (job != 2)
            after = np.array([joint.sum(), 0, 0]) if job == 2 else joint @ SEAL_MOVES
            following += [after * [0.95, 0.1, 0.1], after * [0.05, 0.9, 0.9]] if job == 1 else [after]
        alike = {}
        for joint in following:
            key = tuple((joint / joint.sum()).round(10))
            alike[key] = alike.get(key, 0) + joint
        histories = list(alike.values())
        peak = max(peak, tears)
    return cost, peak


@pytest.mark.parametrize("chance", [0.04, *slow([0.015, 0.06])])
def test_under_a_limit_each_rival_is_the_cheapest_of_its_kind_that_keeps_to_it(chance):
    def every(steps):
        return lambda belief, step: (step + 1) % steps == 0

    def likely(least):
        return lambda belief, step: belief[1:].sum() >= least

    def cheapest(swaps, tests):
        return min(
            cost for cost, peak in itertools.starmap(seal_under, itertools.product(swaps, tests)) if peak <= chance
        )

    thresholds = [likely(least) for least in (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9)]
    best = {
        "calendar": cheapest(map(every, range(1, 13)), [every(99)]),
        "threshold": cheapest(thresholds, [every(99)]),
        "inspection": cheapest(thresholds, [*map(every, range(1, 7)), *thresholds[:7]]),
    }
    result = ddn.compare(network(SEAL).with_limits(entry_risk={"seal=torn": chance}), policies=list(best))
    for name, cost in best.items():
        assert result[name].limits[0].level <= chance
        assert -result[name].mean_return == pytest.approx(cost, rel=0.03)
    assert seal_under(likely(0.9), every(99))[1] > chance  # so the limit binds


def test_on_a_model_too_large_to_list_a_rival_keeps_to_a_limit_by_counting(monkeypatch):
    for module in ("rules.trials", "constrained.measuring"):
        monkeypatch.setattr(f"ddn.planning.{module}.is_listable", lambda model: False)
    results = [seal_under(lambda belief, step, k=k: (step + 1) % k == 0, lambda *_: False) for k in range(1, 13)]
    score = ddn.compare(network(SEAL).with_limits(entry_risk={"seal=torn": 0.045}), policies=["calendar"])["calendar"]
    assert -score.mean_return == pytest.approx(min(cost for cost, peak in results if peak <= 0.045), rel=0.03)
    assert not score.breaks_limits
