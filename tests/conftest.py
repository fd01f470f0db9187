import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def release_compiled_programs():
    """Linux allows a process 65,530 memory mappings, and each compiled program takes many."""
    yield
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_text().count("\n") > 25_000:
        import jax

        jax.clear_caches()


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    """Run Python in a new process, with a compile cache of its own."""
    cache = tmp_path_factory.mktemp("cache")

    def run(*arguments, cwd=None, **environment):
        variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)} | environment
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(
            command, capture_output=True, encoding="utf-8", cwd=cwd, env=variables, timeout=600
        )

    return run


@pytest.fixture
def updates(monkeypatch):
    """The model, the rollout and the state before it, of every iteration."""
    from probes import spy_on_iterations

    seen = []
    spy_on_iterations(monkeypatch, seen.append)
    return seen


@pytest.fixture(params=[0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 10))])
def seed(request):
    """For a test of learning, whose verdict must not hang on one seed. The slow suite has ten."""
    return request.param
