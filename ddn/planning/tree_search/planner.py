"""Monte Carlo tree search over histories, for models that can only be sampled.

This is POMCP (Silver and Veness, "Monte-Carlo planning in large POMDPs", 2010), with two changes. The root shares
its simulations by sequential halving (Karnin, Koren and Somekh, "Almost optimal exploration in multi-armed bandits",
2013), and actions are compared on common random numbers. The values tend to the optimum for the search's depth as
the simulations grow; with a finite number there is no bound on their error.
"""

import copy
import math
from functools import cached_property, partial

import numpy as np

from ddn.arguments import names_wrong_arguments
from ddn.arrays import Floats, Ints, distinct_rows, grouped
from ddn.checks import check_seconds, check_whole_number
from ddn.errors import DDNError, TooLargeError, unknown
from ddn.inference.belief import Belief, Beliefs
from ddn.model.factored import Compilable, Model, model_of
from ddn.model.horizons import ALREADY_ENDED, NO_ACTION, check_step, earlier
from ddn.model.variables import NO_READING
from ddn.planning.advice import Advice, Alternative, Branch, Plan
from ddn.planning.binned import on_bins
from ddn.planning.budget import Budget, work_of
from ddn.planning.planner import Planner
from ddn.planning.saved import Saved
from ddn.planning.tree_search import kernels
from ddn.planning.tree_search.generative import GenerativeModel
from ddn.planning.tree_search.kernels import RolloutPolicy
from ddn.planning.tree_search.rollouts import ROLLOUTS, play
from ddn.simulation.policy import Situation
from ddn.wording import counted

# With these, a decision takes about a tenth of a second on a small model.
DEFAULT_SIMULATIONS = 20_000
BRIEF_SIMULATIONS = 2000  # where it must decide hundreds of times
LONGEST_DEFAULT_DEPTH = 100
# Requests past these would not finish.
MOST_DEPTH = 10_000
MOST_SIMULATIONS = 10**9
MOST_PLAN_SEARCHES = 100
# By default the search looks as far as the step whose weight has fallen to this.
_LAST_WEIGHT = 0.05
_MOST_NODES = 2**21  # about 200 MB
_MOST_CASE_CELLS = 2**22  # 32 MB of cases drawn from the belief
_FEWEST_CASES = 200  # so that even a short search sees the belief's spread
_SIMULATIONS_A_SECOND = 500_000  # only to size the tree for a search that is given a time
_CHUNK_WORK = 2e6  # inner iterations between looks at the clock: a few milliseconds


class TreeSearchPlanner(Planner):
    """Tries actions in worlds drawn from the belief, and never lists the states. Its answers are approximate.

    Each decision gets `simulations` simulations of `depth` steps, so that answers repeat; with `time`, it gets that
    many seconds, and `simulations` is only a cap. Beyond the tree, `rollout` decides: "fitted" is a rule on the
    latest readings that is learnt once by simulation, and the others are "default" and "random".
    """

    kind = "search"
    batched = False

    @names_wrong_arguments
    def __init__(
        self,
        network: Compilable,
        simulations: int | None = None,
        depth: int | None = None,
        rollout: str = "fitted",
        time: float | None = None,
        *,
        seed: int = 0,
    ) -> None:
        model = model_of(network)
        super().__init__(model)
        check_whole_number("simulations", simulations, 1, MOST_SIMULATIONS)
        check_whole_number("depth", depth, 1, MOST_DEPTH)
        check_seconds(time)
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise DDNError(f"the seed is a whole number from 0, not {seed!r}")
        if rollout not in ROLLOUTS:
            raise DDNError(unknown("rollout", rollout, ROLLOUTS))
        if not model.decisions:
            raise DDNError("this model has no decisions to search over; add one under `decisions`")
        self._counts_only_its_depth = depth is not None
        if depth is None:
            depth = sum(model.discount**step > _LAST_WEIGHT for step in range(LONGEST_DEFAULT_DEPTH))
        self.depth = int(earlier(depth, model.horizon))
        self.simulations = int(simulations or (MOST_SIMULATIONS if time else DEFAULT_SIMULATIONS))
        self.rollout, self.time, self.seed = rollout, time, seed
        self.method = on_bins(f"Monte Carlo tree search over {counted(self.depth, 'decision')} (approximate)", model)
        self._world = GenerativeModel(model)

    @cached_property
    def _policy(self) -> RolloutPolicy:
        return ROLLOUTS[self.rollout](self._world, self.depth)

    def choose(self, situation: Situation) -> Ints:
        beliefs, step, random = situation.beliefs, situation.step, situation.random
        assert beliefs is not None
        roots = (self._cases(beliefs[unit].batch, random) for unit in range(len(beliefs)))
        return self._world.options[[self._search(cases, step, step + self.depth, random)[0][0] for cases in roots]]

    def advise(self, belief: Belief) -> Advice:
        """Given a `depth`, the values are the search's own forecasts for that many decisions."""
        return self.rank_actions(belief) if self._counts_only_its_depth else super().advise(belief)

    def rank_actions(self, belief: Belief) -> Advice:
        step = belief.step
        random = np.random.default_rng([self.seed, belief.step])
        cases = self._cases(belief.batch, random)
        ranked = self._search(cases, step, step + self.depth, random)

        def project(depth: int, width: int | None) -> Plan:
            planning = _Planning(self, step + self.depth, width, np.random.default_rng([self.seed, step, 1]))
            return planning.plan(cases, step, *ranked[0], depth)

        alternatives = [Alternative(self._world.action(k), value) for k, value in ranked]
        return Advice(alternatives, self.method, False, project, self.model)

    def choice_work(self, beliefs: int) -> float:
        return beliefs * (self.time or work_of(calls=500, cells=self.simulations * self.depth * self._world.work))

    def settled(self) -> "TreeSearchPlanner":
        """With brief searches."""
        brief = copy.copy(self)
        brief.simulations = brief._expected_simulations = min(self._expected_simulations, BRIEF_SIMULATIONS)
        brief.time = None
        return brief

    def window(self, step: int) -> "TreeSearchPlanner":
        """The planner for the decisions that count from `step`."""
        window = copy.copy(self)
        window.end = earlier(step + self.depth, self.end)
        return window

    def saved(self) -> Saved:
        return Saved(self.kind, {"simulations": self.simulations, "depth": self.depth})

    @classmethod
    def restored(cls, model: Model, saved: Saved) -> "TreeSearchPlanner":
        planner = cls(model, saved.settings["simulations"], saved.settings["depth"])
        planner._counts_only_its_depth = False  # a file holds the default depth too
        return planner

    def _cases(self, beliefs: Beliefs, random: np.random.Generator) -> Ints:
        """Worlds drawn from one belief. A decision is asked for, so the problem has not ended."""
        step = beliefs.step
        check_step(self.model, self.model.horizon, step)
        count = max(min(self._expected_simulations // 2, _MOST_CASE_CELLS // len(self._world.slots)), _FEWEST_CASES)
        cases = self._world.cases(beliefs.sample(count, random)[0], step)
        running = self._world.running(cases)
        if not running.any():
            raise DDNError(ALREADY_ENDED)
        return cases if running.all() else cases[running]

    @cached_property
    def _expected_simulations(self) -> int:
        return min(self.simulations, math.ceil(min(self.time * _SIMULATIONS_A_SECOND, 1e9)) if self.time else 10**9)

    def _search(self, cases: Ints, step: int, end: int, random: np.random.Generator) -> list[tuple[int, float]]:
        """Each allowed action and its value, the best first.

        Sequential halving finds the best more surely than UCB, whose concern is what is earned while searching.
        """
        world = self._world
        end = earlier(end, self.end)
        left = self._allowed(cases, step)
        size = min(self._expected_simulations, _MOST_NODES)
        largest_code = 2**61 // sum((each.size for each in self.model.readables), 1)
        codes = random.integers(largest_code, size=len(world.dynamics.readables))
        tree = kernels.empty_tree(size + 1, len(world.options), codes)
        scenarios = world.scenarios(size, end - step, random)
        rounds = max(math.ceil(math.log2(len(left))), 1)
        shortfalls: dict[int, float] = {}
        kernel = kernels.search.sized(self.simulations * (end - step) * world.work)
        simulate = partial(kernel, world.dynamics, self._policy, scenarios, tree, cases)
        simulate(left, 0, step, end)  # any compiling is done before the clock starts
        for number in range(rounds):
            budget = Budget(seconds=self.time and self.time / rounds)
            unspent = self.simulations - int(tree.edge_visits[: len(world.options)].sum())
            times = max(unspent // (rounds - number) // len(left), 1)
            while times:
                chunk = min(times, math.ceil(_CHUNK_WORK / (len(left) * (end - step) * world.work)))
                simulate(left, chunk, step, end)
                times = 0 if budget.exhausted() else times - chunk
            values: Floats = tree.edge_totals[left] / tree.edge_visits[left]
            if np.isnan(values).any():
                raise DDNError("`forbidden` leaves no action in a state that can be reached; allow one there")
            order = np.argsort(-values, kind="stable")
            # A value is set by its shortfall on shared scenarios, which is known better than the value itself.
            shortfalls |= dict(zip(left.tolist(), (values.max() - values).tolist(), strict=True))
            left = left[order[: (len(left) + 1) // 2]]
            best = float(values.max())
        ranked = sorted(shortfalls, key=lambda action: (action != left[0], shortfalls[action]))
        return [(action, best - shortfalls[action]) for action in ranked]

    def _allowed(self, cases: Ints, step: int) -> Ints:
        """The actions that none of these worlds forbids."""
        model, options = self.model, self._world.options
        allowed = np.ones(len(options), bool)
        if model.forbidden:
            seen = cases[:, self._world.dynamics.readables[: len(model.observed)]]
            for row in seen[distinct_rows(seen)[0]]:
                allowed &= ~model.forbids(np.tile(row, (len(options), 1)), options, step)
        if not allowed.any():
            raise DDNError(NO_ACTION)
        return np.flatnonzero(allowed)


class _Planning:
    """Projects a plan by sorting sampled worlds by what they reveal, and searching again from each lot."""

    def __init__(self, planner: TreeSearchPlanner, end: int, width: int | None, random: np.random.Generator) -> None:
        self.planner = planner
        self.end = earlier(end, planner.model.horizon)
        self.width = width
        self.random = random
        self.room = MOST_PLAN_SEARCHES

    def plan(self, cases: Ints, step: int, action: int, value: float, depth: int) -> Plan:
        branches = self._branches(cases.copy(), step, action, depth) if depth > 1 and step + 1 < self.end else []
        return Plan(self.planner._world.action(action), value, branches)

    def _branches(self, cases: Ints, step: int, action: int, depth: int) -> list[Branch]:
        world = self.planner._world
        play(world, self.planner._policy, world.scenarios(len(cases), 1, self.random), cases, action, step, step + 1)
        readables = world.model.readables
        seen, lots = np.unique(cases[:, [world.slots[each.name] for each in readables]], axis=0, return_inverse=True)
        likeliest = sorted(grouped(lots.ravel()), key=lambda lot: -len(lot[1]))[: self.width]
        self.room -= len(likeliest)
        if self.room < 0:
            raise TooLargeError(f"a searched plan has at most {MOST_PLAN_SEARCHES} nodes; lower its depth or width")
        branches = []
        for number, members in likeliest:
            plan = None
            if world.running(cases[members]).all():
                best, value = self.planner._search(cases[members], step + 1, self.end, self.random)[0]
                plan = self.plan(cases[members], step + 1, best, value, depth - 1)
            read = {each.name: each.values[k] for each, k in zip(readables, seen[number], strict=True)}
            readings = {name: value for name, value in read.items() if value != NO_READING}
            branches.append(Branch(readings, len(members) / len(cases), plan))
        return branches
