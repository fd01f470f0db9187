"""polyspan with its defaults, until the return in training, exploration and all, is at the goal."""

from order import work  # isort: skip

import json
import sys
import time

import polyspan as ps

policy = ps.train(
    work["env"], seed=work["seed"], callback=lambda row: row["return"] >= work["goal"]
)
seconds = time.time() - work["began"]
reached = ps.evaluate(policy, work["env"], episodes=20).mean
if reached < work["goal"]:
    sys.exit(f"the policy scores only {reached:.0f} on fresh episodes")
print(json.dumps({"seconds": seconds, "return": reached}))
