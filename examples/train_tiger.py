"""Trains two agents on the tiger problem, and saves them in the current folder for tiger_agents.py.

It needs `pip install sb3-contrib`, and takes some minutes on one core.
"""

import gymnasium
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import ddn

torch.set_num_threads(1)
tiger = ddn.load("tiger").compile()
# The seed is not the one that `ddn compare` uses, so the agents are scored on luck that they have not met.
SETTINGS = {"gamma": tiger.discount, "gae_lambda": 0.5, "ent_coef": 0.02, "n_steps": 32, "batch_size": 256, "seed": 1}


def environments(observe):
    def one():
        # PPO learns best from rewards of about one.
        return gymnasium.wrappers.TransformReward(ddn.environment(tiger, observe, steps=32), lambda paid: paid / 20)

    return make_vec_env(one, n_envs=16)


on_belief = PPO("MlpPolicy", environments("belief"), learning_rate=3e-3, **SETTINGS)
on_belief.learn(60_000).save("tiger_belief")

small = {"lstm_hidden_size": 32, "net_arch": [32]}
recurrent = RecurrentPPO("MlpLstmPolicy", environments("readings"), learning_rate=3e-3, policy_kwargs=small, **SETTINGS)
recurrent.learn(100_000).save("tiger_recurrent")
