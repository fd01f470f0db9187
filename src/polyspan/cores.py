"""How many cores this process should use."""

import os


def usable_cores() -> int:
    """The cores that affinity and container quotas allow, or fewer if OMP_NUM_THREADS says so."""
    import loky

    asked = os.environ.get("OMP_NUM_THREADS", "")
    cores: int = loky.cpu_count()
    return min(cores, int(asked)) if asked.isdigit() and int(asked) else cores
