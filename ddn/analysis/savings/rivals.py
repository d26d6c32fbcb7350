"""The usual ways to run maintenance, each tuned for the very steps and start that will be scored."""

from functools import cached_property

from ddn.errors import DDNError
from ddn.inference.belief import Belief
from ddn.model.factored import Model
from ddn.planning.choosing import check_decisions
from ddn.planning.rules.policy import RulePolicy
from ddn.planning.rules.tuning import Tuner
from ddn.planning.rules.usual import Role, Setting, UsualRules
from ddn.simulation.starting import belief_in

RULES = ("run_to_failure", "calendar", "threshold", "inspection")
_BY_BELIEF = (UsualRules.cure, UsualRules.threshold, UsualRules.join)


class Rivals:
    """All of them keep spares. Each is the best of its kind within the model's limits, or else the nearest to that."""

    def __init__(self, model: Model, belief: Belief | None, steps: int, scoring_seed: int) -> None:
        self._model = model
        self._belief = belief
        self._steps = steps
        self._seed = scoring_seed

    def tuned(self, name: str) -> RulePolicy:
        """One of the RULES, or a DDNError that says why it does not apply."""
        tuner = self._tuner
        if name == "run_to_failure":
            slots = tuner.slots(UsualRules.on_failure)
            if not any(slot.role is Role.CURE for slot in slots):
                raise DDNError("no option undoes a failure, so it is the same as the default decisions")
            return tuner.policy(tuner.search(slots, None, Role.CURE))
        if name == "calendar":
            return tuner.policy(tuner.search(tuner.slots(UsualRules.on_failure, UsualRules.calendar), None))
        if name == "threshold":
            return tuner.policy(self._threshold)
        slots = tuner.slots(*_BY_BELIEF, UsualRules.inspect)
        if not any(slot.role is Role.INSPECT for slot in slots):
            raise DDNError("no option tells more about what wears")
        return tuner.policy(tuner.search(slots, None, Role.INSPECT, after=self._threshold))

    @cached_property
    def _threshold(self) -> list[Setting]:
        return self._tuner.search(self._tuner.slots(*_BY_BELIEF), None)

    @cached_property
    def _tuner(self) -> Tuner:
        check_decisions(self._model)  # rules are tuned on the costs
        start = None if self._belief is None else belief_in(self._model, self._belief)
        return Tuner(self._model, start, self._steps, self._seed)
