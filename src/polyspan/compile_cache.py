"""JAX's cache of compiled programs. Only the command and our own workers switch it on."""

import os

import platformdirs

MOST_BYTES = 500_000_000


def use_compile_cache() -> None:
    """Call this before JAX is imported. What the user has set stays as it is."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        try:
            folder = platformdirs.user_cache_path("polyspan", appauthor=False, ensure_exists=True)
        except OSError:  # a read-only home only costs time
            return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "jax")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MOST_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
