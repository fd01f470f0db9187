"""The compile cache mends what a kill or a full disk has left in it."""

import zlib

from polyspan.compile_cache import mend

SCRIPT = """
import sys
from polyspan.compile_cache import use_compile_cache
use_compile_cache()
import jax, numpy as np
jax.monitoring.register_event_listener(lambda event, **_: print(event.rpartition("/")[2]))
for power in range(1, 5):
    jax.jit(lambda x: x**power + 1)(np.ones(3))
"""


def test_the_next_run_warns_of_nothing_and_stores_the_lost_programs_again(python, tmp_path):
    variables = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    variables["JAX_COMPILATION_CACHE_MAX_SIZE"] = "10000000"
    python("-c", SCRIPT, **variables)
    mend(tmp_path, limited=True)  # so that each entry has been found whole once
    cut, empty, undated, _ = sorted(tmp_path.glob("*-cache"))
    cut.write_bytes(cut.read_bytes()[:-10])
    empty.write_bytes(b"")
    undated.with_name(undated.name.replace("-cache", "-atime")).unlink()

    result = python("-W", "error::UserWarning", "-c", SCRIPT, **variables)
    assert (result.returncode, result.stderr) == (0, "")
    events = result.stdout.split()
    assert (events.count("cache_hits"), events.count("cache_misses")) == (2, 2)
    mend(tmp_path, limited=True)
    assert len(list(tmp_path.glob("*-cache"))) == len(list(tmp_path.glob("*-atime"))) == 4


def test_only_damaged_entries_of_jax_are_removed(tmp_path):
    whole, zeroed = (f"jit_f-{digit * 64}-cache" for digit in "01")
    files = {whole: zlib.compress(b"program"), zeroed: bytes(20), "my-cache": b"the user's"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    mend(tmp_path, limited=False)
    assert {path.name for path in tmp_path.glob("*-cache")} == {whole, "my-cache"}
