"""The loop for one unit: fold in what happened, and ask what to do next."""

from dataclasses import replace
from typing import Any

from ddn.arguments import names_wrong_arguments
from ddn.checks import check_seconds
from ddn.errors import DDNError, located
from ddn.inference.belief import Belief
from ddn.inference.filter import Action, Filter, FilteredLog, Readings
from ddn.inference.log import Log, joined, one_row
from ddn.inference.refusals import check_own
from ddn.inference.stages import StageBeliefs, staged, stepped
from ddn.model.attributes import in_words
from ddn.model.factored import Compilable, model_of
from ddn.planning.advice import Advice
from ddn.planning.awaiting import awaiting, first_readings
from ddn.planning.choosing import check_decisions, default_planner, same_model
from ddn.planning.constrained.following import Follower, WithinLimits
from ddn.planning.lookahead import HorizonPlanner
from ddn.planning.planner import Planner
from ddn.planning.solution import Solution


class Agent:
    """Holds a belief, and advises from it.

    By default it searches for the best long-run decision. `policy` makes it follow a solution or another
    planner, and `time` gives the search that many seconds a decision in place of its fixed amount of work.

    Within a model's `limits`, it plans at its first decision and keeps to that plan for as long as its advice is
    taken. Where the plan mixes, the action is drawn by lot; a `seed` makes the draws repeat.
    """

    @names_wrong_arguments
    def __init__(
        self,
        network: Compilable,
        policy: Solution | Planner | None = None,
        *,
        time: float | None = None,
        seed: int | None = None,
    ) -> None:
        check_seconds(time)
        self.model = model_of(network)
        self.filter = Filter(self.model, "quick")
        self.belief: Belief = self.filter.start()
        self.log_likelihood = 0.0
        self._observed: tuple[Belief, dict[str, Any]] = (self.belief, {})  # a first belief, and all that it is given
        self._awaited = first_readings(self.model, self.belief)
        self._planner = None if policy is None else same_model(self.model, policy)
        if self._planner is not None and not isinstance(self._planner, Planner | WithinLimits):
            raise DDNError("an agent's policy is a Solution or a planner; other policies go to simulate")
        self._follower = None
        if self.model.limits or (isinstance(self._planner, Planner) and self._planner.keeps_limits):
            self._follower = Follower(self.model, self._planner or WithinLimits(time), seed)
        self._time = time
        self._advice: tuple[Belief, int | None, Advice] | None = None
        self._exact: HorizonPlanner | None = None

    @property
    def step(self) -> int:
        return self.belief.step

    @names_wrong_arguments
    def observe(self, readings: Readings) -> Belief:
        """Fold in readings taken before the first decision."""
        if self.step or self.belief.stage or any(map(self._is_read_within_step, readings or ())):
            raise DDNError("observe is for readings before the first decision; give later ones to update")
        belief, earlier = self._observed
        readings = dict(readings or {})
        row = replace(one_row(self.model, self.model.start_options, readings), has_start=True)
        if belief is self.belief and earlier.keys().isdisjoint(readings):
            # All in one go, as `Filter.start` takes them, since an approximate filter would lose something in between.
            readings |= earlier
            belief, log_likelihood = self.filter.correct(self.filter.start(), None, readings)
            self._observed = (self._accept(row, belief, log_likelihood - self.log_likelihood), readings)
        else:
            self._accept(row, *self.filter.correct(self.belief, None, readings))
        self._awaited = ()
        self._advice = None
        return self.belief

    @names_wrong_arguments
    def update(self, action: Action = None, readings: Readings = None) -> Belief:
        """Take one step: the decisions made, then what was read after them. A refused step changes nothing.

        Where a step's decisions come in sequence, it goes only as far as the last stage that it is given anything of.
        """
        if self.model.stages.count > 1:
            return self._accept(*stepped(self.filter, self._staged(self.belief), action, readings))
        if self._follower:
            row = one_row(self.model, self.model.options(action), readings)
            return self._accept(row, *self.filter.update(self.belief, action, readings))
        self.belief, log_likelihood = self.filter.update(self.belief, action, readings)
        self.log_likelihood += log_likelihood
        return self.belief

    @names_wrong_arguments
    def follow(self, log: Log) -> FilteredLog:
        """Take every step of a log. If the last is under way, it is left out of the result."""
        if model_of(self.model, log) is not self.model:
            own = in_words(log.attributes)
            raise DDNError(f"this unit has its own attributes ({own}); make its agent from `log.own_model`")
        check_own(self.model, log)
        filtered = self.filter.run(log.head(len(log) - 1) if log.open_stage else log, self.belief)
        belief = filtered.belief
        if self._observed[0] is self.belief and not self._observed[1] and not belief.step and log.has_start:
            self._observed = (belief, log.read(0) | {name: each[0] for name, each in log.likelihoods.items()})
            self._awaited = ()
        elif not len(filtered):
            belief = self.belief
        rows = filtered.log
        if log.open_stage:
            with located(log.where(len(log) - 1)):
                last, belief, _ = stepped(self.filter, self._staged(belief), log.action(-1), log.read(-1))
            rows = replace(joined(self.model, [rows, last]), has_start=rows.has_start, open_stage=last.open_stage)
        self._accept(rows, belief, filtered.log_likelihood)
        return filtered

    @names_wrong_arguments
    def decide(self, horizon: int | None = None) -> Advice:
        """What to do next. With `horizon`, the exact answer for that many decisions and nothing after."""
        if self._advice is None or self._advice[0] is not self.belief or self._advice[1] != horizon:
            self._advice = (self.belief, horizon, self._new_advice(horizon))
        return self._advice[2]

    def _new_advice(self, horizon: int | None) -> Advice:
        check_decisions(self.model)
        if self._follower:
            return self._follower.advise(self.belief, horizon)
        planner = self._planner_for(horizon)
        awaited = self._awaited if self.belief is self._observed[0] else ()
        needs_evidence = planner.takes_stages and self.model.horizon == 1
        advice = planner.advise(Belief(self._staged(self.belief, awaited)) if needs_evidence else self.belief)
        if awaited and not advice.awaits:
            advice = awaiting(advice, awaited, planner, self.filter)
        if not advice.action:  # the step begins with readings
            early = (each.name for each in self.model.readables if self.model.stages.of(each.name) == 0)
            advice = replace(advice, awaits=(*advice.awaits, *early))
        return advice

    def _accept(self, rows: Log, belief: Belief, log_likelihood: float) -> Belief:
        """Move on to the belief that some rows lead to."""
        if self._follower:
            self._follower.record(self.filter, self.belief, rows)
        self.belief = belief
        self.log_likelihood += log_likelihood
        return belief

    def _staged(self, belief: Belief, awaited: tuple[str, ...] = ()) -> StageBeliefs:
        first, readings = self._observed
        opening = one_row(self.model, self.model.start_options, readings) if belief is first else None
        return staged(belief.batch, opening, awaited)

    def _is_read_within_step(self, name: str) -> bool:
        return name in self.model.stages.numbers and any(sensor.name == name for sensor in self.model.sensors)

    def _planner_for(self, horizon: int | None) -> Planner:
        if horizon is not None:
            if self._exact is None or self._exact.horizon != horizon:
                self._exact = HorizonPlanner(self.model, horizon)
            return self._exact
        if self._planner is None:
            self._planner = default_planner(self.model, self._time)
        return self._planner

    def __repr__(self) -> str:
        return f"<Agent for {self.model.name!r} holding {self.belief!r}>"
