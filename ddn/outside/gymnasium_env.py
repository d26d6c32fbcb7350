"""A network as a Gymnasium environment. The only importer of gymnasium."""

from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ddn.analysis.sampling_effort import MOST_STEPS
from ddn.analysis.savings.comparing import episode_length
from ddn.arrays import Bools, Floats, Ints
from ddn.checks import check_whole_number
from ddn.errors import DDNError
from ddn.files import PathLike
from ddn.formats.loading import load
from ddn.inference.belief import BLANK, Beliefs
from ddn.inference.filter import Filter
from ddn.inference.log import Log
from ddn.model.factored import Compilable
from ddn.model.horizons import check_one_stage
from ddn.model.spending import spending_of
from ddn.outside.actions import Actions, check_forbidden
from ddn.outside.features import Features
from ddn.outside.flat_belief import FlatBelief
from ddn.outside.masks import MOST_REMEMBERED, Masks
from ddn.simulation.one_episode import EpisodeSampler
from ddn.simulation.policy import Situation

_INTEGERS = (int, np.integer)


class _NoRenderingError(DDNError, TypeError):
    """Stable-Baselines3 asks for pictures, and after a TypeError does without."""


class Environment(gymnasium.Env[Floats, Any]):
    """See `ddn.environment`."""

    def __init__(
        self,
        network: Compilable | PathLike,
        observe: str = "readings",
        *,
        steps: int | None = None,
        forbidden: str = "trim",
        render_mode: None = None,
    ) -> None:
        if render_mode is not None:
            raise _NoRenderingError(f"this environment draws nothing, so `render_mode` is None, not {render_mode!r}")
        check_whole_number("steps", steps, 1, MOST_STEPS)
        check_forbidden(forbidden)
        self.model = model = (network if hasattr(network, "compile") else load(network)).compile()
        check_one_stage(model, "an environment")
        self.discount = model.discount
        self.steps = episode_length(model, 0, steps)[0]
        self._features = Features(model, observe)
        self._actions = Actions(model, forbidden)
        self._world = EpisodeSampler(model, self.steps)
        self._masks = Masks(model)
        self._mask_slices = [slice(*ends) for ends in pairwise(self._masks.starts.tolist())]
        self._flat = None if observe == "readings" else FlatBelief.if_small(model)
        self._flat_features = self._features.of_flat_states() if self._flat else np.zeros((0, 0))
        self._filter = None if observe == "readings" or self._flat else Filter(model)
        self._beliefs: Beliefs | None = None
        self._none_taken: Ints = np.full((1, len(model.decisions)), BLANK, np.int32)
        self._memory: dict[Hashable, Ints] = {}
        self.observation_space = spaces.Box(*self._features.bounds())
        sizes = model.action_space.shape
        self.action_space = spaces.Discrete(sizes[0]) if len(sizes) == 1 else spaces.MultiDiscrete(list(sizes))
        self._episode = -1
        self._over = True

    @property
    def feature_names(self) -> list[str]:
        """What each number of an observation stands for."""
        return self._features.names()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        """The episodes that follow a seed have the same random numbers as those of `ddn.simulate` with that seed."""
        super().reset(seed=seed)
        if seed is not None or self._episode < 0:
            self._seed = int(self.np_random.integers(2**63)) if seed is None else seed
            self._episode = -1
        self._episode += 1
        self._over = False
        self._step = 0
        self._spent: Floats = np.zeros((1, len(self.model.caps)))
        self._taken = self._none_taken
        self._world.start(self._seed, self._episode)
        if self._flat:
            self._flat.start(self._world.readings)
        if self._filter:
            self._beliefs = self._filter.begin(self._row(np.array([self.model.start_options], np.int32)))
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        if self._over:
            raise DDNError("no episode is under way; call `reset` first")
        asked = self._read(action)
        options = asked
        reward = 0.0
        discount = 1.0
        if not self._ending():  # one may hold from the start, which `reset` has no way to say
            options, reward = self._take(asked)
            discount = self.discount
        info = self._info()
        if options is not asked:
            info["trimmed_to"] = self.model.action_space.named(options[0])
        terminated = "ending" in info or self._step == self.model.horizon
        if terminated:
            reward += discount * self._worth_at_end()
        truncated = not terminated and self._step == self.steps
        self._over = terminated or truncated
        return self._observation(), reward, terminated, truncated, info

    def render(self) -> None:
        """There is nothing to draw."""

    def action_masks(self) -> Bools:
        """Whether each option is open, for every decision end to end, as sb3-contrib's MaskablePPO asks."""
        if self._episode < 0:
            raise DDNError("no episode is under way; call `reset` first")
        return self._mask().astype(bool)

    def _read(self, action: Any) -> Ints:
        """Checking an action takes as long as a step, so those that have passed are remembered."""
        key: tuple[object, ...] | None = None
        if isinstance(action, np.ndarray):
            key = (action.dtype, action.shape, action.tobytes())
        elif isinstance(action, _INTEGERS):
            key = (type(action), action)
        return self._remembered(key, self._actions.read, action)

    def _take(self, asked: Ints) -> tuple[Ints, float]:
        """The options that were taken, and what they paid."""
        model, world, step = self.model, self._world, self._step
        options = asked
        reward = None if model.caps else world.take(asked, step)
        if reward is None:
            options = self._remembered(self._key(asked.tobytes()), self._trimmed, asked)
            if model.caps:
                self._spent = spending_of(model).after(self._spent, self._observed(), options, step)
            reward = world.take(options, step)
            assert reward is not None
        self._taken = options
        self._step += 1
        if self._flat:
            self._flat.advance(options, world.readings, step)
        if self._filter and self._beliefs:
            self._beliefs = self._filter.advance(self._beliefs, self._row(options))[0]
        return options, reward

    def _observation(self) -> Floats:
        leading: Floats
        if self._flat:
            leading = (self._flat.chances @ self._flat_features)[None]
        elif self._beliefs:
            leading = self._features.of_beliefs(self._beliefs)
        else:
            leading = self._features.of_readings(self._world.readings, self._taken, self._world.numbers)
        return self._features.completed(leading, self._step, self._spent).ravel()

    def _info(self) -> dict[str, Any]:
        mask = self._mask().copy()
        info: dict[str, Any] = {"action_mask": mask}
        if len(self._mask_slices) > 1:
            info["action_mask"] = tuple([mask[each] for each in self._mask_slices])
        if self._flat or self._beliefs:
            info["exact"] = self._beliefs is None or self._beliefs.exact
        if self.model.ending and (ending := self._ending()):
            info["ending"] = self.model.ending.values[ending]
        return info

    def _mask(self) -> Ints:
        return self._remembered(self._key("mask"), self._find_mask)

    def _find_mask(self) -> Ints:
        return np.asarray(self._masks.of(self._situation())[0], np.int8)

    def _trimmed(self, asked: Ints) -> Ints:
        return self._actions.allowed(self._situation(), asked)

    def _key(self, name: str | bytes) -> Hashable:
        """What is allowed depends only on the phase and on what is observed; None if there are caps too."""
        if self.model.caps:
            return None
        return (name, self.model.phase(self._step), self._observed().tobytes()) if self.model.forbidden else name

    def _remembered(self, key: Hashable, find: Callable[..., Ints], *arguments: object) -> Ints:
        found = self._memory.get(key)
        if found is None:
            found = find(*arguments)
            if len(self._memory) >= MOST_REMEMBERED:
                self._memory.clear()
            if key is not None:
                self._memory[key] = found
        return found

    def _ending(self) -> int:
        return int(self._world.readings[0, -1]) if self.model.ending else 0

    def _worth_at_end(self) -> float:
        if self.model.ending and (ending := self._ending()):
            return self.model.ending.worth[ending]
        return self._world.final_utility()

    def _observed(self) -> Ints:
        return self._world.readings[:, : len(self.model.observed)]

    def _row(self, options: Ints) -> Log:
        return Log(self.model, options, self._world.readings, numbers=self._world.numbers)

    def _situation(self) -> Situation:
        episodes = np.array([self._episode])
        return Situation(
            self.model, self._step, episodes, self._world.readings, None, self.np_random, {}, spent=self._spent
        )


gymnasium.register("ddn/Network-v0", f"{__name__}:Environment")
