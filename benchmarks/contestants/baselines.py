"""PPO in Stable-Baselines3 and its relatives, on networks like polyspan's."""

import importlib

import gymnasium
import numpy as np
import torch
from environments import make
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

MODULES = {
    "SB3": ("stable_baselines3", "PPO"),
    "SBX": ("sbx", "PPO"),
    "RecurrentPPO": ("sb3_contrib", "RecurrentPPO"),
    "MaskablePPO": ("sb3_contrib", "MaskablePPO"),
}


class Convolution(BaseFeaturesExtractor):
    """One convolution on a picture whose channels come last. The stock CNN needs a larger one."""

    def __init__(self, space, channels, kernel, stride):
        height, width = ((side - kernel) // stride + 1 for side in space.shape[:2])
        super().__init__(space, channels * height * width)
        self.convolution = torch.nn.Conv2d(space.shape[2], channels, kernel, stride)

    def forward(self, pictures):
        return self.convolution(pictures.permute(0, 3, 1, 2)).relu().flatten(1)


class Masks(gymnasium.Wrapper):
    """MaskablePPO asks a method for the mask that `info` holds."""

    def reset(self, **options):
        observation, self.info = self.env.reset(**options)
        return observation, self.info

    def step(self, action):
        *result, self.info = self.env.step(action)
        return *result, self.info

    def action_masks(self):
        return np.asarray(self.info["action_mask"], bool)


def environment(work):
    env = make(work["env"], work["features"])
    return Masks(env) if work["library"] == "MaskablePPO" else env


def model_for(work, envs, **settings):
    policy, options = "MlpPolicy", {"net_arch": dict.fromkeys(("pi", "vf"), work["widths"])}  # tanh
    network = work.get("network", {})
    if "memory" in network:  # it has no GRU, and like ours its critic gets no memory of its own
        policy = "MlpLstmPolicy"
        options |= {"lstm_hidden_size": network["memory_size"], "enable_critic_lstm": False}
    if "convolutions" in network:
        [shape] = network["convolutions"]
        options |= {
            "features_extractor_class": Convolution,
            "features_extractor_kwargs": dict(
                zip(("channels", "kernel", "stride"), shape, strict=True)
            ),
            "share_features_extractor": False,
        }
    module, name = MODULES[work["library"]]
    model = getattr(importlib.import_module(module), name)(
        policy,
        envs,
        n_steps=work["rollout_steps"],
        n_epochs=work["epochs"],
        batch_size=work["num_envs"] * work["rollout_steps"] // work["minibatches"],
        policy_kwargs=options,
        device=work["device"],
        seed=work.get("seed", 0),
        **settings,
    )
    model.set_logger(Logger(None, []))  # or every call of `learn` would make a folder
    return model
