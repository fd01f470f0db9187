"""What a contestant is asked to do. Import this first: it pins the process if a core is named."""

import json
import os
import sys

work = json.loads(sys.argv[1])
if work.get("core") is not None and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[work["core"]]})
