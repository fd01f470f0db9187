"""The mean return that polyspan reaches, with no setting but the budget and a memory."""

from order import work  # isort: skip

import json
from functools import partial

from environments import make, mean_return

import polyspan as ps

network = {"memory": "gru"} if "memory" in work.get("network", {}) else {}
options = {"steps": work["steps"], "seed": work["seed"], "workers": 0, "progress": False}
policy = ps.train(partial(make, work["env"]), network=network, **options)


def start():
    controller = policy.start()
    return lambda observation, mask: controller.act(observation, mask=mask)


print(json.dumps(mean_return(work["env"], start)))
