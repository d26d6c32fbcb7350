"""The agents that train_tiger.py saved in the current folder, as policies:

ddn compare tiger --policies planner --with examples/tiger_agents.py:recurrent --with examples/tiger_agents.py:on_belief
"""

from functools import partial

from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO

import ddn

recurrent = ddn.GymPolicy(partial(RecurrentPPO.load("tiger_recurrent").predict, deterministic=True))
on_belief = ddn.GymPolicy(partial(PPO.load("tiger_belief").predict, deterministic=True), observe="belief")
