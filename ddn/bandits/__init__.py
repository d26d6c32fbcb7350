"""Bandits: arms of unknown quality, strategies that learn which is best, and Gittins indices."""

from ddn.bandits.bandit import Bandit
from ddn.bandits.comparing import compare
from ddn.bandits.gittins import gittins_index, gittins_indices
from ddn.bandits.players import BanditPolicy, Player, SamplingPlayer
from ddn.bandits.pymc_sampler import PyMCSampler

__all__ = [
    "Bandit",
    "BanditPolicy",
    "Player",
    "PyMCSampler",
    "SamplingPlayer",
    "compare",
    "gittins_index",
    "gittins_indices",
]
