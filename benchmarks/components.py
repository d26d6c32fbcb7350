"""Scores the planner by decomposition beside published results: `python -m benchmarks.components [DATA]`.

DATA is the folder that holds `kofn_finite` and `imp_marl_kofn`. Each setting is built as a network, solved, and
scored on seeds that planning never sees, by its paper's own rule. `--baselines` scores fixed rules in place of the
planner, to check the scorers against the figures published for those rules. The fatigue scores are corrected by
control variates, which leave their mean as it is and cut their standard error several times.
"""

import argparse
import functools
import json
import time
import timeit
import tracemalloc
from pathlib import Path

import numpy as np

import ddn
from benchmarks.harness import DATA, print_detail, print_header, print_row, span
from ddn.planning.budget import Budget
from ddn.planning.choosing import default_planner
from ddn.planning.decomposition.tuning import plan_by_decomposition
from ddn.planning.flat_solving import SOLVE_WORK

WAIT, INSPECT, REPAIR = range(3)
JOB = {"job": {"options": ["wait", "inspect", "repair"], "default": "wait"}}
EPISODES = {3: 3000, 5: 1500, 10: 600, 50: 120, 100: 120}
HEURISTICS = {3: (10, 2), 5: (10, 5), 10: (8, 10), 50: (10, 50), 100: (16, 100)}  # interval, components inspected


def chance_down(failed, k):
    """For (episodes, components) independent chances of having failed, that fewer than k work."""
    up = np.zeros((failed.shape[1] - k + 1, len(failed)))
    up[0] = 1
    for chance in failed.T:
        moving = up * chance
        up -= moving
        up[1:] += moving[:-1]
    return 1 - up.sum(axis=0)


def kofn_network(setting):
    def tables(unit):
        announced = [[0, 0, 0, 0, 1]] * 3 + [[0, 0, 0, 1, 0]]
        readings = [announced, [[*row, 0] for row in unit["inspection"]], announced]
        moves = [unit["deterioration"], unit["deterioration"], unit["transition_if_replaced"]]
        return {
            "state": {"wear": {"next": {"given": ["job", "wear"], "table": moves}}},
            "sensors": {"seen": {"reading": {"given": ["job", "wear"], "table": readings}}},
            "utilities": {"work": {"given": ["job"], "table": [0, -unit["inspect_cost"], -unit["replace_cost"]]}},
        }

    network = ddn.DynamicDecisionNetwork("kofn", discount=setting["discount"], horizon=setting["evaluation_steps"])
    first, values = tables(setting["components"][0]), ["new", "worn", "poor", "failed"]
    first["state"]["wear"] |= {"values": values, "initial": setting["initial"]}
    first["sensors"]["seen"] |= {"values": [*values, "working"]}
    differences = {number: tables(unit) for number, unit in enumerate(setting["components"], 1)}
    network.add_component("unit", setting["n"], decisions=JOB, differences=differences, **first)
    network.add_count("working", {"wear": values[:3]}, of="unit")
    network.add_utility("outage", [{"if": {"working": f"..{setting['k'] - 1}"}, "then": -setting["failure_cost"]}])
    return network


def score_kofn(setting, choose, episodes, random):
    """Each episode's cost, with every outage counted at its chance a step before. `choose` is given the step,
    which components have failed, and the last step's jobs and readings."""
    units, every = setting["components"], np.arange(setting["n"])
    prices = np.array([[0, unit["inspect_cost"], unit["replace_cost"]] for unit in units])
    moves = np.array([[unit["deterioration"]] * 2 + [unit["transition_if_replaced"]] for unit in units])
    inspections = np.array([unit["inspection"] for unit in units])

    def drawn(chances):
        return (random.random((episodes, len(units), 1)) > chances.cumsum(axis=-1)[..., :-1]).sum(axis=2)

    wear, costs, steps = drawn(np.array(setting["initial"])), np.zeros(episodes), setting["evaluation_steps"]
    jobs, readings = np.zeros_like(wear), np.full_like(wear, -1)
    for step in range(steps):
        jobs = choose(step, wear == 3, jobs, readings)
        chances = moves[every, jobs, wear]
        outage = setting["failure_cost"] * chance_down(chances[..., 3], setting["k"]) * (step + 1 < steps)
        costs += setting["discount"] ** step * (prices[every, jobs].sum(axis=1) + setting["discount"] * outage)
        wear = drawn(chances)
        readings = np.where(jobs == INSPECT, drawn(inspections[every, wear]), np.where(wear == 3, 3, 4))
    return costs


class Fatigue:
    """One IMP-MARL setting. The uncorrelated ones have a shared factor with a single value."""

    def __init__(self, folder, rules, setting):
        self.rules, self.setting, self.n, self.k = rules, setting, setting["n"], setting["k"]
        arrays, shared = np.load(folder / "model.npz"), np.load(folder / "correlation.npz")
        self.moves, self.detection = arrays["deterioration"], arrays["detection"]
        self.prior, self.initial, self.repaired = np.ones(1), arrays["initial"][None], arrays["initial"][None]
        if setting["correlated"]:
            self.prior, self.initial = shared["factor_prior"], shared["initial_given_factor"]
            self.repaired = shared["repaired_given_factor"]
        inspection = rules["inspection_cost_with_campaign" if setting["campaign"] else "inspection_cost"]
        self.prices = np.array([0, inspection, rules["repair_cost"]])
        self.campaign = rules["campaign_cost"] * setting["campaign"]

    def network(self):
        """The published risk depends on the belief, so the network charges for going down in its place."""
        ages, bins, rules = len(self.moves), len(self.detection), self.rules
        network = ddn.DynamicDecisionNetwork("fatigue", discount=rules["discount"], horizon=rules["horizon"])
        initial = self.initial[0]
        if self.setting["correlated"]:
            factors = len(self.prior)
            staying = {"given": ["factor"], "table": np.eye(factors)}
            network.add_state("factor", range(factors), initial=self.prior, next=staying)
            initial = {"given": ["factor"], "table": self.initial}
        older = np.eye(ages)[np.minimum(np.arange(ages) + 1, ages - 1)]
        renewed = np.broadcast_to(self.prior @ self.repaired, self.moves.shape)
        age = {"given": ["job", "age"], "table": np.array([older, older, np.eye(ages)[[0] * ages]])}
        crack = {"given": ["job", "age", "crack"], "table": np.array([self.moves, self.moves, renewed])}
        found = {"given": ["crack"], "table": np.column_stack([1 - self.detection, self.detection])}
        network.add_component(
            "joint",
            self.n,
            decisions=JOB,
            state={
                "age": {"values": range(ages), "observed": True, "initial": "0", "next": age},
                "crack": {"values": range(bins), "initial": initial, "next": crack},
            },
            sensors={"found": {"values": ["no", "yes"], "when": {"job": "inspect"}, "reading": found}},
            utilities={"work": {"given": ["job"], "table": -self.prices}},
        )
        network.add_count("failed", {"crack": str(bins - 1)}, of="joint")
        going_down = {"failed": f"..{self.n - self.k}", "next.failed": f"{self.n - self.k + 1}.."}
        network.add_utility("collapse", [{"if": going_down, "then": -rules["failure_cost"]}])
        if self.campaign:
            network.add_count("jobs", {"job": ["inspect", "repair"]}, of="joint")
            network.add_utility("campaign", [{"if": {"jobs": "1.."}, "then": -self.campaign}])
        return network

    def score(self, choose, episodes, random):
        """Returns by the published rule, and each episode's luck: some weighted sums of detections less their
        chances, which average zero. `choose` is given the step, the marginal chances of failure, and the last step's
        jobs and readings: the ages, then the detections."""
        shape, returns = (episodes, self.n), np.zeros(episodes)
        # Given the factor, a component's belief depends only on its own history, which many of them share.
        beliefs, histories = self.initial[None], np.zeros(shape, int)
        factor, ages = np.tile(self.prior, (episodes, 1)), np.zeros(shape, int)
        jobs, found = np.zeros(shape, int), np.zeros(shape, bool)
        luck, inspections = np.zeros((episodes, 4)), np.zeros((episodes, 1))

        def marginal(given_factor):
            return np.einsum("ef,enf->en", factor, given_factor[histories])

        def branched(news):
            """One component for each distinct history with its news, and which one each component has."""
            _, first, copies = np.unique(3 * histories + news, return_index=True, return_inverse=True)
            return np.unravel_index(first, shape), copies.reshape(shape)

        for step in range(self.rules["horizon"]):
            before = marginal(beliefs[..., -1])
            jobs = choose(step, before, jobs, np.hstack([ages, np.where(jobs == INSPECT, found, -1)]))
            first, copies = branched(jobs)
            beliefs, histories, inspected = beliefs[histories[first]] @ self.moves[ages[first]], copies, jobs == INSPECT
            beliefs[jobs[first] == REPAIR], ages = self.repaired, np.where(jobs == REPAIR, 0, ages + 1)
            predicted, chance = marginal(beliefs[..., -1]), marginal(beliefs @ self.detection)
            chance *= inspected & (chance >= 1e-5)
            found, inspections = random.random(shape) < chance, inspections + inspected.sum(axis=1, keepdims=True)
            weight, left = self.rules["discount"] ** step, 1 - step / self.rules["horizon"]
            surprise = (found - chance).sum(axis=1, keepdims=True) * weight
            luck += np.hstack([surprise, surprise / (1 + inspections)]).repeat(2, axis=1) * [1, left, 1, left]
            first, copies = branched(found)
            fits = np.array([np.ones_like(self.detection), 1 - self.detection, self.detection])
            beliefs, histories = beliefs[histories[first]] * fits[1 * inspected[first] + found[first], None], copies
            likelihoods = beliefs.sum(axis=2)
            beliefs, factor = beliefs / likelihoods[..., None], factor * likelihoods[histories].prod(axis=1)
            factor /= factor.sum(axis=1, keepdims=True)
            after = np.where(inspected, predicted, marginal(beliefs[..., -1]))
            now, then = chance_down(before, self.k), chance_down(after, self.k)
            cost = self.rules["failure_cost"] * np.where(then < now, then, then - now)
            cost += self.prices[jobs].sum(axis=1) + self.campaign * jobs.any(axis=1)
            returns -= weight * cost
        return returns, luck


def following(network, policy):
    """A ddn policy as the scorers want it. It sees only the jobs and the readings, through ddn's filter, and
    decides once for all the episodes that have gone alike so far."""
    model, tracker, held = network.compile(), ddn.Filter(network), {}

    def choose(step, failed, jobs, readings):
        past = held["histories"] if step else np.zeros(len(jobs), int)
        so_far = np.column_stack([past, jobs, readings])
        _, first, held["histories"] = np.unique(so_far, axis=0, return_index=True, return_inverse=True)
        rows = ddn.Log(model, jobs[first].astype(np.int32), readings[first].astype(np.int32))
        held["beliefs"] = tracker.advance(held["beliefs"].take(past[first]), rows)[0] if step else tracker.begin(rows)
        return policy.decide(held["beliefs"])[0][held["histories"]]

    return choose


def inspecting(interval, count):
    def choose(step, failed, jobs, readings):
        found = readings[:, jobs.shape[1] :] == 1
        riskiest = np.argsort(np.argsort(-failed, axis=1, kind="stable"), axis=1) < count
        return np.where(found, REPAIR, np.where(riskiest & (step > 0) & (step % interval == 0), INSPECT, WAIT))

    return choose


def replacing_failures(step, failed, jobs, readings):
    return np.where(failed, REPAIR, WAIT)


def without_luck(scores, luck):
    """Control variates: the same mean with less noise. Each half is corrected by the other's fit, so no bias enters."""
    halves = np.array_split(np.arange(len(scores)), 2)
    fits = [np.linalg.lstsq(np.column_stack([luck[h], np.ones(len(h))]), scores[h])[0][:-1] for h in halves]
    return np.concatenate([scores[half] - luck[half] @ fit for half, fit in zip(halves, fits[::-1], strict=True)])


def with_error(scores):
    return f"{scores.mean():.2f} ± {scores.std(ddof=1) / len(scores) ** 0.5:.2f}"


def planned(network, arguments):
    """The rule that `ddn.solve` finds, and the seconds that it took, without that function's own simulation."""
    began = time.process_time()
    policy, _ = plan_by_decomposition(network.compile(), Budget(arguments.work))
    return following(network, policy), time.process_time() - began


def run_kofn(folder, arguments):
    ratios = {}
    for setting in json.loads((folder / "models.json").read_text()).values():
        if setting["k"] in arguments.k:
            choose, seconds = (
                (replacing_failures, 0) if arguments.baselines else planned(kofn_network(setting), arguments)
            )
            episodes = max(int(5000 * arguments.episodes), 2)
            costs = score_kofn(setting, choose, episodes, np.random.default_rng(arguments.seed))
            best = setting["published_cost"]["replace_on_failure" if arguments.baselines else "best"]
            print_detail(k=setting["k"], cost=with_error(costs), published=best, planning=f"{seconds:.0f} s")
            ratios[setting["k"]] = f"{costs.mean() / best:.3f}"
    print_header("k of 5", *ratios)
    print_row("cost ratio", *ratios.values())


def run_fatigue(folder, arguments):
    rules = json.loads((folder / "published.json").read_text())
    ratios, times = {}, []
    for setting in rules["results"]:
        variant = ("correlated" if setting["correlated"] else "uncorrelated") + "-campaign" * setting["campaign"]
        if variant not in arguments.variants or setting["n"] not in arguments.n:
            continue
        problem, random = Fatigue(folder, rules, setting), np.random.default_rng(arguments.seed)
        if arguments.baselines:
            choose, seconds = inspecting(*HEURISTICS[problem.n]), 0
        else:
            choose, seconds = planned(problem.network(), arguments)
        episodes = max(int(EPISODES[problem.n] * arguments.episodes), 2)
        blocks = np.array_split(range(episodes), 1 + episodes * problem.n * len(problem.prior) // 800_000)
        scored = zip(*(problem.score(choose, len(block), random) for block in blocks), strict=True)
        returns = without_luck(*map(np.concatenate, scored))
        published = {name: setting[name] for name in ("heuristic", "best_learned")}
        if arguments.baselines:
            published["ours_for_never_acting"] = f"{problem.score(inspecting(1, 0), 1, random)[0][0]:.3f}"
        print_detail(variant=variant, n=problem.n, earned=with_error(returns), **published)
        ratios.setdefault(variant, {})[problem.n] = f"{returns.mean() / setting['best_learned']:.3f}"
        times.append(seconds)
    print_header("IMP-MARL components", *next(iter(ratios.values())))
    for variant, by_size in ratios.items():
        print_row(variant, *by_size.values())
    print(f"\nPlanning takes {span(times, '.0f')} s.")


def run_scaling():
    print("\n| turbines | planning, s | a decision, ms | its peak memory, MB |\n|---|---|---|---|")
    for turbines in (100, 300, 1000):
        network = ddn.load("wind_farm", {"turbines": turbines})
        began = time.process_time()
        planner = default_planner(network.compile())
        seconds, agent = time.process_time() - began, ddn.Agent(network, planner)
        agent.follow(ddn.simulate(network, planner, steps=12).episodes[0].log)
        decide = functools.partial(planner.advise, agent.belief)
        each = min(timeit.repeat(decide, timer=time.process_time, number=1, repeat=5))
        tracemalloc.start()
        decide()
        print(f"| {turbines} | {seconds:.1f} | {1000 * each:.0f} | {tracemalloc.get_traced_memory()[1] / 1e6:.1f} |")
        tracemalloc.stop()


def main():
    variants = ["uncorrelated", "uncorrelated-campaign", "correlated", "correlated-campaign"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=DATA / "benchmarks")
    parser.add_argument("--k", type=int, nargs="*", default=[1, 2, 3, 4, 5], help="settings of kofn_finite")
    parser.add_argument("--n", type=int, nargs="*", default=list(EPISODES), help="sizes of imp_marl_kofn")
    parser.add_argument("--variants", nargs="+", choices=variants, default=variants)
    parser.add_argument("--work", type=float, default=SOLVE_WORK, help="planning effort; by default, ddn's own")
    parser.add_argument("--episodes", type=float, default=1, help="a factor on the number of episodes")
    parser.add_argument("--seed", type=int, default=2024)
    parser.add_argument("--baselines", action="store_true")
    parser.add_argument("--scaling", action="store_true", help="time a decision on ever larger wind farms instead")
    arguments = parser.parse_args()
    if arguments.scaling:
        return run_scaling()
    for name, run, chosen in (("kofn_finite", run_kofn, arguments.k), ("imp_marl_kofn", run_fatigue, arguments.n)):
        if not (arguments.data / name).is_dir():
            print(f"Skipped {name}: it is not in {arguments.data}.")
        elif chosen:
            run(arguments.data / name, arguments)


if __name__ == "__main__":
    main()
