"""Hard budgets, against brute force and against sums of spending that are kept here."""

import itertools
import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.optimize import linprog

import ddn
from ddn.cli import main
from ddn.planning.budget import Budget
from ddn.planning.capped.knapsack import best_within
from ddn.planning.self_check import candidate_of
from ddn.planning.sizing import Family
from tests.marks import slow

JOBS = ["none", "patch", "renew"]


class Fans:
    """Fans with costs of their own, as a network and as plain arrays."""

    def __init__(self, seed, n=2, seen=True, period=3, horizon=6, upkeep=0.0, share=1.3, **more):
        random = np.random.default_rng(seed)
        self.n, self.seen, self.period, self.horizon = n, seen, period, horizon
        self.costs = np.column_stack([np.full(n, upkeep), random.uniform((300, 900), (700, 1500), (n, 2)).round(2)])
        self.cap = round(share * self.costs[:, 2].mean() + period * n * upkeep, 2)
        wear = random.uniform(0.15, 0.4)
        self.moves = np.array([[[1 - wear, wear], [0, 1]], [[0.9, 0.1], [0.5, 0.5]], [[1, 0], [1, 0]]])
        self.hum = np.array([[0.8, 0.2], [0.3, 0.7]])
        self.loss = 1500
        fan = {
            "count": n,
            "differences": {k + 1: {"utilities": {"work": self._work(k)}} for k in range(n)},
            "decisions": {"job": {"options": JOBS, "default": "none"}},
            "state": {
                "blade": {
                    "values": ["ok", "bent"],
                    "observed": seen,
                    "initial": [0.5, 0.5],
                    "next": {"given": ["job", "blade"], "table": self.moves.tolist()},
                }
            },
            "utilities": {"work": self._work(0), "loss": [{"if": {"blade": "bent"}, "then": -self.loss}]},
        }
        if not seen:
            fan["sensors"] = {
                "hum": {"values": ["no", "yes"], "reading": {"given": ["blade"], "table": self.hum.tolist()}}
            }
        caps = {"money": {"of": "fan.work", "at_most": self.cap, "period": period}}
        self.document = {"discount": 0.95, "horizon": horizon, "components": {"fan": fan}, "caps": caps} | more

    def _work(self, k):
        return {"given": ["job"], "table": (-self.costs[k]).tolist()}

    def network(self):
        return ddn.DynamicDecisionNetwork.from_document(self.document)

    def cost(self, jobs):
        return self.costs[np.arange(self.n), jobs].sum(axis=-1)

    def optimum(self):
        """Expectimax over every history. A history that cannot keep to the cap is worth -inf."""
        likelihoods = np.eye(2) if self.seen else self.hum

        def outcomes(priors):
            for readings in itertools.product(range(2), repeat=self.n):
                joint = priors * likelihoods[:, readings].T
                if (chance := joint.sum(axis=1).prod()) > 0:
                    yield chance, tuple((joint[:, 1] / joint.sum(axis=1)).round(12))

        @cache
        def value(bent, step, spent):
            if step == self.horizon:
                return 0.0
            best = -np.inf
            beliefs = np.column_stack([1 - np.array(bent), bent])
            for jobs in itertools.product(range(3), repeat=self.n):
                total = round(spent + self.cost(jobs), 6)
                if total <= self.cap:
                    after = outcomes(np.einsum("ks,kst->kt", beliefs, self.moves[list(jobs)]))
                    later = sum(p * value(b, step + 1, total if (step + 1) % self.period else 0) for p, b in after)
                    best = max(best, -self.cost(jobs) - self.loss * sum(bent) + 0.95 * later)
            return best

        first = outcomes(np.full((self.n, 2), 0.5)) if self.seen else [(1, (0.5,) * self.n)]
        return sum(chance * value(bent, 0, 0) for chance, bent in first)

    def optimum_within(self, chance):
        """If the blades are seen, and the first is bent with at most this chance after each step: a linear program over
        how often each action is taken at each step, with each state and each sum spent."""
        states = list(itertools.product(range(2), repeat=self.n))
        nodes = [(0, bent, 0.0) for bent in states]
        choices = []
        for step, bent, spent in nodes:  # which grow
            for jobs in itertools.product(range(3), repeat=self.n):
                if step < self.horizon and (total := round(spent + self.cost(jobs), 6)) <= self.cap:
                    total *= bool((step + 1) % self.period)
                    after = {(step + 1, each, total): self.moves[jobs, bent, each].prod() for each in states}
                    choices.append(((step, bent, spent), 0.95**step * (self.cost(jobs) + self.loss * sum(bent)), after))
                    nodes += after.keys() - nodes
        nodes = [node for node in nodes if node[0] < self.horizon]
        flows = [[(own == node) - after.get(node, 0) for own, _, after in choices] for node in nodes]
        starts = [(step == 0) / len(states) for step, *_ in nodes]
        risks = np.zeros((self.horizon, len(choices)))
        for column, ((step, *_), _, after) in enumerate(choices):
            risks[step, column] = sum(share * bent[0] for (_, bent, _), share in after.items())
        return -linprog([cost for _, cost, _ in choices], risks, [chance] * self.horizon, flows, starts).fun

    def by_period(self, policy, episodes=30, steps=None):
        run = ddn.simulate(self.network(), policy, episodes=episodes, keep=episodes, steps=steps)
        jobs = np.array([each.log.actions[each.log.has_start :] for each in run.episodes])
        return np.add.reduceat(self.cost(jobs), range(0, jobs.shape[1], self.period), axis=1)


def planned(network, family, work=0.05):
    return candidate_of(family, network.compile(), Budget(work), None).planner


COUPLED = {
    "counts": {"down": {"of": "fan", "if": {"blade": "bent"}}, "jobs": {"of": "fan", "if": {"job": JOBS[1:]}}},
    "utilities": {"outage": [{"if": {"down": "3.."}, "then": -2000}]},
    "forbidden": [{"jobs": "3.."}],
}


@pytest.mark.parametrize(
    ("seed", "settings"),
    [
        (0, {}),
        (1, {"period": 1, "share": 0.9}),
        (2, {"period": 4, "upkeep": 37.5}),
        (3, {"period": 9, "share": 2.2, "upkeep": 11.1}),
        (4, {"seen": False, "horizon": 3, "period": 2}),
        (5, {"seen": False, "horizon": 3, "upkeep": 20.25}),
    ],
)
def test_the_optimum_is_that_of_brute_force(seed, settings):
    fans = Fans(seed, **settings)
    solution = ddn.solve(fans.network(), precision=1e-6)
    assert (solution.lower, solution.upper) == pytest.approx((fans.optimum(),) * 2, rel=1e-6)
    assert ddn.solve(ddn.DynamicDecisionNetwork.from_document(fans.document | {"caps": {}})).lower > solution.upper + 1
    if not fans.seen:
        advice = ddn.Agent(fans.network()).decide(horizon=fans.horizon)
        assert advice.exact
        assert advice.value == pytest.approx(fans.optimum())


def test_limits_and_caps_together_equal_a_linear_program(tmp_path):
    fans = Fans(0, limits=[{"risk": {"fan1.blade": "bent"}, "at_most": 0.4}])
    solution = ddn.solve(fans.network())
    assert (solution.lower, solution.upper) == pytest.approx((fans.optimum_within(0.4),) * 2, rel=1e-6)
    assert solution.lower < fans.optimum() - 100
    ddn.save_policy(solution, tmp_path / "fans.npz")
    policy = ddn.load_policy(fans.network(), tmp_path / "fans.npz")
    assert 0.6 * fans.cap < fans.by_period(policy, episodes=200).max() <= fans.cap
    run = ddn.simulate(fans.network(), policy, episodes=2000, keep=2000)
    assert run.mean_return == pytest.approx(solution.lower, abs=4 * run.standard_error)
    assert np.mean([each.states[1:, 0] for each in run.episodes], axis=0).max() == pytest.approx(0.4, abs=0.04)


def test_advice_within_limits_knows_what_has_been_spent():
    def after_a_renewal(*limits):
        agent = ddn.Agent(Fans(0, seen=False, horizon=4, limits=list(limits)).network())
        agent.update({"fan2.job": "renew"}, {"fan1.hum": "yes"})
        return agent

    loose, tight = ({"risk": {"fan1.blade": "bent"}, "at_most": chance} for chance in (1, 0.9))
    assert after_a_renewal(loose).decide().value == pytest.approx(after_a_renewal().decide(horizon=3).value)
    with pytest.raises(ddn.DDNError, match="no policy keeps to the limit"):  # no money is left for the first fan
        after_a_renewal(tight).decide()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *slow([1])])
def test_pricing_comes_near_the_optimum(seed):
    fans = Fans(seed, n=3, share=2)
    run = ddn.simulate(fans.network(), planned(fans.network(), Family.DECOMPOSITION), episodes=500)
    assert run.returns.mean() == pytest.approx(fans.optimum(), rel=0.04)


@pytest.mark.parametrize("policy", ["lookahead", "qmdp", "myopic", "projection", "tree_search", "random", "default"])
def test_no_policy_passes_the_cap(policy):
    fans = Fans(0, seen=False, upkeep=12.34, horizon=3)
    spent = fans.by_period(policy, episodes=1 if policy in ("projection", "tree_search") else 30)
    assert spent.max() <= fans.cap
    assert spent.max() > 300 or policy in ("myopic", "default")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "more"),
    [
        (Family.DECOMPOSITION, {}),
        (Family.DECOMPOSITION, COUPLED),
        *slow([(Family.FITTED_VALUES, COUPLED)]),
    ],
)
def test_large_planners_keep_to_the_cap_and_use_it_when_saved(family, more, tmp_path):
    fans = Fans(1, n=6, seen=False, share=2.5, upkeep=3.21, horizon=None, **more)
    planner = planned(fans.network(), family)
    ddn.save_policy(ddn.Solution(planner, -np.inf, np.inf, "", False, "", 0.0), tmp_path / "fans.npz")
    spent = fans.by_period(planner, episodes=10, steps=9)
    assert 0.8 * fans.cap < spent.mean() <= spent.max() <= fans.cap
    assert (fans.by_period(ddn.load_policy(fans.network(), tmp_path / "fans.npz"), episodes=10, steps=9) == spent).all()
    agent = ddn.Agent(fans.network(), planner)
    for _ in range(2):
        agent.update({"fan1.job": "renew", "fan2.job": "renew"}, {"fan3.hum": "yes"})
    assert [set(each.action.values()) for each in agent.decide().forecasts] == [{"none"}]


def test_rules_and_functions_are_trimmed_to_the_cap(tmp_path):
    fans = Fans(2, n=6, share=2.5, upkeep=5)
    (tmp_path / "rules.yaml").write_text("rules:\n- {if: {fan.blade: bent}, then: {fan.job: renew}}")
    rules = ddn.load_rules(fans.network(), tmp_path / "rules.yaml")
    for policy in (rules, lambda belief: {f"fan{k}.job": "renew" for k in range(1, 7)}):
        spent = fans.by_period(policy)
        assert 0.6 * fans.cap < spent.max() <= fans.cap


def test_another_policy_that_overspends_is_refused():
    class Lavish:
        def choose(self, situation):
            return np.full((len(situation.episodes), 2), 2)

    with pytest.raises(ddn.DDNError, match="which the cap money cannot pay for"):
        ddn.simulate(Fans(0).network(), Lavish())


def test_money_is_saved_for_a_better_use_later_in_the_period():
    """A job pays 30 at once, or 100 in the period's last step, and there is money for ten of them."""
    pay = [{"if": {"job": "yes", "step": 2}, "then": 100}, {"if": {"job": "yes"}, "then": 30}]
    unit = {
        "count": 40,
        "decisions": {"job": {"options": ["no", "yes"], "default": "no"}},
        "state": {
            "x": {"values": ["a", "b"], "initial": "a", "next": [{"if": {"job": "yes"}, "then": "b"}, {"then": "a"}]}
        },
        "utilities": {"pay": pay},
    }
    caps = {"hours": {"costs": {"unit.job": {"yes": 7.5}}, "at_most": 79, "period": 3}}
    network = ddn.DynamicDecisionNetwork.from_document({"horizon": 3, "components": {"unit": unit}, "caps": caps})
    assert ddn.simulate(network, planned(network, Family.DECOMPOSITION)).returns.mean() == pytest.approx(1000)


def test_jobs_wait_for_a_step_in_which_no_other_stops_the_line():
    """Unit 1 must stop the line in step 0, which makes any other job there dearer than it is worth."""
    pay = [{"if": {"job": "yes", "stops": "1.."}, "then": -5}, {"if": {"job": "yes"}, "then": 10}]
    unit = {
        "count": 20,
        "decisions": {"job": {"options": ["no", "yes", "stop"], "default": "no"}},
        "state": {
            "x": {"values": ["a", "b"], "initial": "a", "next": [{"if": {"job": "yes"}, "then": "b"}, {"then": "a"}]}
        },
        "utilities": {"pay": pay},
    }
    document = {
        "horizon": 2,
        "components": {"unit": unit},
        "counts": {"stops": {"of": "unit", "if": {"job": "stop"}}},
        "forbidden": [{"unit1.job": ["no", "yes"], "step": 0}],
        "caps": {"jobs": {"costs": {"unit.job": {"yes": 1}}, "at_most": 5}},
    }
    network = ddn.DynamicDecisionNetwork.from_document(document)
    assert ddn.simulate(network, planned(network, Family.DECOMPOSITION)).returns.mean() == pytest.approx(50)


def test_rounding_is_stated_and_wastes_little():
    fans = Fans(3, n=3, period=8, horizon=8, share=4)
    solution = ddn.solve(fans.network())
    assert "spending rounded up to" in solution.policy.method
    assert solution.upper == np.inf
    assert not ddn.Agent(fans.network(), solution).decide().exact
    assert 0.95 * fans.cap < fans.by_period(solution, episodes=200).max() <= fans.cap


@pytest.mark.parametrize("method", ["auto", "particles", "clusters"])
@pytest.mark.parametrize("seen", [True, False])
def test_a_belief_knows_what_its_log_has_spent(method, seen):
    fans = Fans(0, n=3, seen=seen, upkeep=1.5, horizon=20)
    log = ddn.simulate(fans.network(), "random", steps=8).episodes[0].log
    tracker = ddn.Filter(fans.network(), method)
    expected = {"money": pytest.approx(fans.cost(log.actions[-2:]).sum())}
    assert tracker.run(log).belief.spent == expected
    assert tracker.smooth(log).belief.spent == expected
    assert tracker.run(log.head(len(log) - 2)).belief.spent == {"money": 0}


def test_a_history_that_broke_the_cap_loads_and_binds_the_rest_of_its_period(tmp_path):
    fans = Fans(0)
    ddn.save(fans.network(), tmp_path / "fans.yaml")
    rows = [
        "fan1.job,fan2.job,fan1.blade,fan2.blade",
        "renew,renew,ok,ok",
        "patch,none,bent,bent",
        "none,none,bent,bent",
    ]

    def decided(steps):
        (tmp_path / "log.csv").write_text("\n".join(rows[: steps + 1]))
        result = CliRunner().invoke(main, ["decide", str(tmp_path / "fans.yaml"), str(tmp_path / "log.csv"), "--json"])
        return json.loads(result.stdout)

    assert decided(2)["spent"]["money"] == pytest.approx(fans.cost([[2, 2], [1, 0]]).sum())
    assert set(decided(2)["action"].values()) == {"none"}
    assert set(decided(3)["action"].values()) != {"none"}


def test_a_cap_that_cannot_be_met_is_refused_with_the_tightest():
    fans = Fans(0, upkeep=10, forbidden=[{"fan1.job": ["none", "renew"], "fan1.blade": "bent", "step": "4.."}])
    tightest = round(2 * fans.costs[0, 1] + 40, 2)  # two patches in steps 4 and 5, and the upkeep
    fans.document["caps"]["money"]["at_most"] = tightest - 0.01
    with pytest.raises(ddn.ModelError, match=f"may cost {tightest:g} in a period, so that is the tightest cap"):
        fans.network().compile()
    fans.document["caps"]["money"]["at_most"] = tightest
    for policy in ("random", "lookahead", "decomposition"):
        assert fans.by_period(policy).max() == pytest.approx(tightest)


@pytest.mark.slow
def test_two_caps_and_a_set_up_cost_hold_together():
    fans = Fans(
        4, n=12, share=3, counts=COUPLED["counts"], utilities={"visit": [{"if": {"jobs": "1.."}, "then": -250}]}
    )
    fans.document["caps"]["money"]["of"] = ["fan.work", "visit"]
    fans.document["caps"]["hours"] = {"costs": {"fan.job": {"patch": 2.5, "renew": 6}}, "at_most": 9}
    for policy in ("random", planned(fans.network(), Family.DECOMPOSITION)):
        run = ddn.simulate(fans.network(), policy, episodes=10, keep=10)
        jobs = np.array([each.log.actions[each.log.has_start :] for each in run.episodes])
        assert 5 < np.array([0, 2.5, 6])[jobs].sum(axis=2).max() <= 9
        assert (fans.cost(jobs) + 250 * jobs.any(axis=2)).reshape(10, 2, 3).sum(axis=2).max() <= fans.cap


def test_masks_close_exactly_what_cannot_be_paid_for():
    pytest.importorskip("gymnasium")
    fans = Fans(0, upkeep=7)
    world = ddn.environment(fans.network())
    world.reset(seed=0)
    left = fans.cap
    for step in range(5):
        left = left if step % 3 else fans.cap
        room = left - 14 * (2 - step % 3)
        assert world.action_masks().tolist() == (fans.costs + 7 <= room).ravel().tolist()
        info = world.step(np.array([1, 2]))[-1]
        left -= fans.cost([JOBS.index(job) for job in info["trimmed_to"].values()])
        assert left >= 0


def test_a_blank_observed_variable_is_averaged_over():
    fans = Fans(0, n=6, share=20)
    planner = planned(fans.network(), Family.DECOMPOSITION)
    others = {f"fan{k}.blade": "ok" for k in range(2, 7)}
    beliefs = [ddn.Agent(fans.network()).update({}, others | {"fan1.blade": seen}) for seen in (None, "ok", "bent")]
    blank, *seen = (planner.value(belief, {"fan1.job": "patch"}) for belief in beliefs)
    assert blank == pytest.approx(np.array([0.5, 0.5]) @ fans.moves[0] @ seen)


def test_a_yearly_budget_is_planned_for_by_default():
    network = ddn.load(Path(__file__).parent / "cases" / "water_mains.yaml")
    run = ddn.simulate(network, ddn.solve(network, work=0.1), steps=8, episodes=5, keep=5)
    jobs = np.array([each.log.actions[each.log.has_start :] for each in run.episodes])
    spent = (np.array([0, 850, 23400, 71500])[jobs] @ np.repeat([1.8, 1], [6, 24])).reshape(5, 2, 4).sum(axis=2)
    assert 250_000 < spent.max() <= 260_000


def test_a_cost_that_is_not_known_when_deciding_counts_at_its_dearest():
    network = ddn.load("plant", {"n": 2})
    before = network.compile().fingerprint
    network.add_cap("money", 100, of="pump.work", period=4)
    with pytest.warns(ddn.ModelWarning, match="the most that it can cost"):
        agent = ddn.Agent(network)
    assert agent.update({"pump1.job": "repair", "pump2.job": "inspect"}).spent == {"money": 62}
    assert agent.model.fingerprint != before
    network.remove_cap("money")
    assert network.compile().fingerprint == before


@pytest.mark.parametrize(
    ("cap", "message"),
    [
        ({"of": "fan.wrk", "at_most": 1}, "did you mean 'fan.work'"),
        ({"at_most": 1}, "no decision changes its spending"),
        ({"of": "fan.work", "at_most": -1}, "from 0 up"),
        ({"of": "fan.work", "at_most": 1, "period": 1.5}, "whole number"),
        ({"costs": {"fan.jb": {"patch": 1}}, "at_most": 1}, "unknown decision"),
        ({"costs": {"fan.job": {"pach": 1}}, "at_most": 1}, "unknown option"),
        ({"costs": {"fan.job": {"patch": -1}}, "at_most": 1}, "from 0 up"),
    ],
)
def test_a_bad_cap_is_refused(cap, message):
    with pytest.raises(ddn.ModelError, match=message):
        Fans(0, caps={"money": cap}).network().compile()


@pytest.mark.parametrize("room", [[1], [1, 1.5], [1, 9, 1.5]])
def test_the_knapsack_fits_and_is_near_the_best(room):
    random = np.random.default_rng(0)
    values, costs = random.random((60, 5, 3)), random.random((60, 5, 3, len(room)))
    values[..., 0] = costs[..., 0, :] = 0
    every = np.array(list(itertools.product(range(3), repeat=5)))
    fits = (costs[:, range(5), every].sum(axis=2) <= room).all(axis=2)
    best = np.where(fits, values[:, range(5), every].sum(axis=2), 0).max(axis=1)
    chosen = (np.arange(60)[:, None], range(5), best_within(values, costs, np.tile(room, (60, 1))))
    assert (costs[chosen].sum(axis=1) <= room).all()
    assert values[chosen].sum() > 0.98 * best.sum()
