"""Copying the state of a run out of its objects, and back into new ones.

An object lists the attributes that change in `saved`. Those that belong to the episodes under way
go in `saved_lanes`, and are left out where the environment cannot be restored. An attribute is a
tree whose leaves are arrays, numbers, random generators and more such objects.

The paths are the names in a checkpoint. Adding an attribute keeps older checkpoints valid, since
it then keeps its first value; renaming one does not.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from polyspan.envs.vec_env import VecEnv
from polyspan.policy.normaliser import Moments

State = dict[str, Any]  # arrays, and tables for the random generators


def capture(root: object, lanes: bool) -> State:
    state: State = {}

    def take(name: str, leaf: Any) -> None:
        if isinstance(leaf, VecEnv):
            state.update({f"{name}.{key}": value for key, value in leaf.snapshot().items()})
        elif isinstance(leaf, np.random.Generator):
            state[name] = leaf.bit_generator.state
        else:
            state[name] = np.array(leaf)

    _visit(take, lanes, "", root)
    return state


def restore(root: object, state: State, lanes: bool) -> None:
    """Raises a ValueError if `state` does not fit."""
    unused = dict(state)

    def put(name: str, leaf: Any) -> Any:
        if isinstance(leaf, VecEnv):
            own = [key for key in unused if key.startswith(f"{name}.")]
            return leaf.restore({key[len(name) + 1 :]: unused.pop(key) for key in own})
        if (stored := unused.pop(name, None)) is None:
            return None
        if isinstance(leaf, np.random.Generator):
            leaf.bit_generator.state = stored
            return None
        if stored.shape != np.shape(leaf):
            raise ValueError(f"{name} has the shape {stored.shape}, not {np.shape(leaf)}")
        return stored.item() if type(leaf) in (bool, int, float) else stored.copy()

    _visit(put, lanes, "", root)
    if unused:
        raise ValueError(f"this run has no {min(unused)}")


def _visit(change: Callable[[str, Any], Any], lanes: bool, name: str, node: Any) -> Any:
    """Call `change` on each leaf within `node`. What it returns, unless None, replaces the leaf."""
    attributes = _attributes(node, lanes)
    if attributes is None:
        return change(name, node)
    for attribute in attributes:
        leaves, shape = jax.tree.flatten_with_path(getattr(node, attribute))
        new, changed = [], False
        for path, leaf in leaves:
            inner = f"{name}.{attribute}.{jax.tree_util.keystr(path, simple=True, separator='.')}"
            result = _visit(change, lanes, inner.strip("."), leaf)
            new.append(leaf if result is None else result)
            changed |= result is not None
        if changed:
            setattr(node, attribute, jax.tree.unflatten(shape, new))
    return None


def _attributes(node: Any, lanes: bool) -> tuple[str, ...] | None:
    if isinstance(node, Moments):
        return tuple(vars(node))
    if not hasattr(node, "saved"):
        return None
    return node.saved + (getattr(node, "saved_lanes", ()) if lanes else ())
