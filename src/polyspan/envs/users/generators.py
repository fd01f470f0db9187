"""Each environment's own state of the global generators, `np.random` and `random`.

Its episodes then repeat from their seed, whichever environments share its process, and the
caller's generators stay as they were.
"""

import random
import sys
import threading
from collections.abc import Callable, Sequence
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

SWAP_SECONDS = 15e-6  # for the state of `random`, which is as long as a light environment's step
# So swapping goes on after this many steps only if the environment has drawn from it, or if its
# code could.
TRIAL_STEPS = 256
MOST_FUNCTIONS = 500  # that are searched for a use of `random`
NOT_SEARCHED = {"gymnasium", "numpy", "polyspan", *sys.stdlib_module_names}
# There is one set of global generators, so while one thread has swapped them, no other does.
SWAPPING = threading.RLock()


class GlobalGenerators:
    """Inside `with`, `select` makes the global generators those of one environment."""

    def __init__(self) -> None:
        self.numpy: list[np.random.MT19937] = []
        self.python: list[Any] = []  # a state, or the seed while nothing has been drawn
        self.uses_python, self.trial_steps = False, TRIAL_STEPS
        self.selected: tuple[int, Any] | None = None  # an index, and the state that it was given
        self.first_numpy_state: Any = np.random.get_state(legacy=False)  # noqa: NPY002

    def seeding(self) -> "GlobalGenerators":
        """For a `with` around constructors and seeded resets, which always swaps `random` too."""
        self.trial_steps = max(self.trial_steps, 1)
        return self

    def __enter__(self) -> tuple[Callable[[Any], None], Sequence[Any]]:
        """Return a function and a list: `function(list[index])` is a faster `select(index)`."""
        self.swaps = SWAPPING.acquire(blocking=False)
        if not self.swaps:
            return self.select, range(len(self.numpy))
        self.callers_numpy = get_bit_generator()
        self.swaps_python = self.uses_python or self.trial_steps > 0
        if not self.swaps_python:
            return set_bit_generator, self.numpy
        self.callers_python = random.getstate()
        return self.select, range(len(self.numpy))

    def select(self, index: int) -> None:
        if not self.swaps:
            return
        set_bit_generator(self.numpy[index])
        if self.swaps_python:
            self._put_away()
            state = self.python[index]
            if isinstance(state, int):
                random.seed(state)
                state = random.getstate()
            else:
                random.setstate(state)
            self.selected = index, state

    def seed(self, index: int, seed: int) -> None:
        """Select an environment, which may be the next new one, and seed its generators."""
        self._put_away()
        if index == len(self.numpy):
            self.numpy.append(np.random.MT19937(0))
            self.python.append(seed)
        self.python[index] = seed
        self.select(index)
        if self.swaps:
            np.random.seed(seed % 2**32)  # noqa: NPY002

    def __exit__(self, *exception: object) -> None:
        if not self.swaps:
            return
        set_bit_generator(self.callers_numpy)
        if self.swaps_python:
            self._put_away()
            random.setstate(self.callers_python)
        SWAPPING.release()

    def close(self) -> None:
        """NumPy draws normal numbers in pairs, and a swap drops the spare one. Give it back."""
        first = self.first_numpy_state
        if first["has_gauss"]:
            now: Any = np.random.get_state(legacy=False)  # noqa: NPY002
            if all(np.array_equal(v, now["state"].get(k)) for k, v in first["state"].items()):
                np.random.set_state(first)  # noqa: NPY002

    def _put_away(self) -> None:
        if self.selected:
            (index, before), self.selected = self.selected, None
            self.trial_steps -= 1
            if (now := random.getstate()) != before:
                self.python[index], self.uses_python = now, True


def may_use_random(layers: Sequence[Any]) -> bool:
    """Whether the code that these objects can reach by name uses Python's `random`."""
    waiting = [*layers, *(value for layer in layers for value in vars(layer).values())]
    seen: set[int] = set()
    for value in waiting:  # which grows meanwhile
        is_method = isinstance(value, MethodType | BuiltinMethodType)
        if value is random or (is_method and type(value.__self__) is random.Random):
            return True
        kind = value if isinstance(value, type | FunctionType) else type(value)
        searched = str(kind.__module__).partition(".")[0] not in NOT_SEARCHED
        if not searched or id(kind) in seen or len(seen) > MOST_FUNCTIONS:
            continue
        seen.add(id(kind))
        if isinstance(kind, FunctionType):
            waiting += _named_by(kind)
        else:
            members = vars(kind).values()
            inner = [m.__func__ for m in members if isinstance(m, staticmethod | classmethod)]
            waiting += [*kind.__bases__, *members, *inner]
    return False


def _named_by(function: FunctionType) -> list[Any]:
    codes = [function.__code__]
    for code in codes:  # which grows by the functions and comprehensions inside
        codes += [each for each in code.co_consts if isinstance(each, type(code))]
    names = {name for code in codes for name in code.co_names}
    found = [function.__globals__[name] for name in names & function.__globals__.keys()]
    modules = [vars(each) for each in found if isinstance(each, ModuleType)]
    imports_it = any("random" in code.co_varnames and "random" in code.co_names for code in codes)
    members = [module[name] for module in modules for name in names & module.keys()]
    return found + members + [random] * imports_it
