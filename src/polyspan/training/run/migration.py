"""Checkpoints of version 1, as polyspan wrote them up to 0.3.0.

The weights, Adam, the critic and the observations' moments carry over. The episodes under way are
dropped, and the random numbers from then on are other ones than that release would have drawn.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.training.run.trees import prefixed, within

RENAMED = {
    "learner.fit.parameters.judge": "learner.actor.parameters.discriminator",
    "learner.fit.parameters": "learner.actor.parameters",
    "learner.fit.optimiser.1": "learner.actor.adam",
    "learner.critic.fit.parameters": "learner.critic.network.parameters",
    "learner.critic.fit.optimiser.1": "learner.critic.network.adam",
    "learner.critic.moments": "learner.critic.moments",
    "learner.algo_state": "learner.algo",
    "normaliser": "scaling.normaliser",
    "moments.count": "scaling.moments.count",
    "moments.origin": "scaling.moments.origin",
    "moments.mean": "scaling.moments.mean",
}
CRITIC = "learner.critic.network.parameters.0."


def state_of_version_1(old: Mapping[str, Array], origin: Mapping[str, Any]) -> dict[str, Array]:
    train = {}
    for name, array in old.items():
        if prefix := next((each for each in RENAMED if name.startswith(each)), None):
            train[RENAMED[prefix] + name.removeprefix(prefix)] = array
    if "moments.count" in old:
        train["scaling.moments.count"] = old["moments.count"].astype(float)
        train["scaling.moments.variance"] = old["moments.squares"] / max(old["moments.count"], 1)
    else:  # the normaliser was frozen, also for constant features
        train["scaling.adaptive"] = np.zeros(old["normaliser.mean"].shape, bool)
    if origin["settings"]["method"]["name"] == "span":
        train = _as_one_policy(train, within("learner.actor.", old))
    # The iterations were not counted. Any large number is past a fine-tuning's warm-up.
    state = prefixed("train.", train) | {"iteration": np.array(2**20)}
    if "probes" in old:
        inputs = np.nan_to_num(old["probes"])
        sample = {"inputs": inputs, "next_inputs": inputs, "valid": ~np.isnan(old["probes"][0])}
        state |= prefixed("samples.0.", sample)
    return state


def _as_one_policy(train: Mapping[str, Array], anchors: Mapping[str, Array]) -> dict[str, Array]:
    """`span` trained all its anchors at once. It goes on from the one between the first two."""
    kept = {k: v for k, v in train.items() if not (k.startswith("learner.actor.") or "adam" in k)}
    member = {name: array[:2].mean(axis=0, keepdims=True) for name, array in anchors.items()}
    if CRITIC + "weight" in kept:  # the critic also saw the point, which is now a constant
        weight, features = kept[CRITIC + "weight"], member["layers.0.weight"].shape[2]
        at_the_point = weight[:, :, features : features + 2].mean(axis=2)
        kept[CRITIC + "weight"] = weight[:, :, :features]
        kept[CRITIC + "bias"] = kept[CRITIC + "bias"] + at_the_point
    return kept | prefixed("learner.actor.parameters.", member)
