"""From an agent's numbers to options that the model allows."""

import reprlib
from functools import cached_property
from typing import Any

import numpy as np

from ddn.arrays import Ints
from ddn.errors import DDNError, listed, unknown
from ddn.model.factored import Model
from ddn.planning.rules.granting import Choice, Wishes
from ddn.simulation.jobs import refuse_forbidden, refuse_overspending
from ddn.simulation.policy import Situation
from ddn.simulation.random_actions import RandomActions


def check_forbidden(forbidden: str) -> None:
    if forbidden not in ("trim", "raise"):
        raise DDNError(f"`forbidden`: {unknown('choice', forbidden, ('trim', 'raise'))}")


class Actions:
    def __init__(self, model: Model, forbidden: str) -> None:
        self.model = model
        self._sizes = np.array(model.action_space.shape, np.uint64)
        self._trims = forbidden == "trim"

    def read(self, answer: Any, episodes: int | None = None) -> Ints:
        """(episodes, decisions), from one action or a batch. With one decision, its axis may be left out."""
        decisions = self.model.decisions
        batch = () if episodes is None else (episodes,)
        shapes = [batch, (*batch, 1)] if len(decisions) == 1 else [(*batch, len(decisions))]
        try:
            options = np.asarray(answer)
        except (TypeError, ValueError):
            options = np.asarray(None)
        if options.dtype.kind not in "iu" or options.shape not in shapes:
            wanted = f"integers of shape {shapes[0]}" if shapes[0] else "an integer"
            given = f"{options.dtype} of shape {options.shape}" if options.ndim else reprlib.repr(answer)
            raise DDNError(
                f"give {wanted}, for the position of the option of {listed(each.name for each in decisions)}; "
                f"the agent gave {given}"
            )
        options = options.reshape(-1, len(decisions))
        outside = options.astype(np.uint64) >= self._sizes  # a negative number wraps round to a huge one
        if np.count_nonzero(outside):
            row, column = np.argwhere(outside)[0]
            decision = decisions[column]
            raise DDNError(
                f"the agent gave {options[row, column]} for {decision.name}, "
                f"whose options are 0 to {decision.size - 1}: {listed(decision.values)}"
            )
        return options.astype(np.int32)

    def allowed(self, situation: Situation, options: Ints) -> Ints:
        """Trimmed, a forbidden action is the defaults with as many of its options as fit, earlier decisions first.
        So is one that would pass a cap."""
        if not self._trims:
            refuse_overspending(situation, options, "the agent chose")
        return situation.within_caps(self._not_forbidden(situation, options))

    def _not_forbidden(self, situation: Situation, options: Ints) -> Ints:
        model, step = self.model, situation.step
        seen = situation.readings[:, : len(model.observed)]
        if not model.forbidden or not model.forbids(seen, options, step).any():
            return options
        if not self._trims:
            refuse_forbidden(model, situation.readings, options, step, "the agent chose")
        rows, columns = np.nonzero(options != model.start_options)
        choice = Choice(model, seen, step)
        choice.grant(Wishes(rows, -1.0 * columns, columns[:, None], options[rows, columns, None]))
        options = choice.options
        for row in np.flatnonzero(choice.is_forbidden):  # so are the defaults
            options[row] = self._any_allowed.draw(seen[row, None], step, np.random.default_rng(0))[0]
        return options

    @cached_property
    def _any_allowed(self) -> RandomActions:
        return RandomActions(self.model)
