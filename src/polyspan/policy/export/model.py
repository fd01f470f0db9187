"""A policy as an ONNX model. In the model a sample is a row, as runtimes expect."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.distribution import EXCLUDED, Distribution
from polyspan.policy.export.contract import MASK, NEXT_STATE, STATE, Contract
from polyspan.policy.export.float32 import HUGE, inner_bounds, two_parts
from polyspan.policy.export.formulas import pixel_moments
from polyspan.policy.export.graph import Graph, Tensor, require_onnx
from polyspan.policy.export.onnx_network import Network
from polyspan.policy.export.residual import limit_terms
from polyspan.policy.policy import Policy
from polyspan.policy.spaces import Space

KEY = "polyspan.contract"


def build(policy: Policy, contract: Contract) -> bytes:
    graph, step = Graph(), policy.step
    observed = {
        name: graph.input(name, contract.dtype(leaf), contract.shape(*leaf.shape))
        for name, leaf in contract.inputs.items()
    }
    for name, leaf in contract.controller_actions.items():
        observed[name] = _inside(observed[name], leaf)
    planes, features = _features(observed, policy, contract)
    history, memory = _state(graph, contract)
    mask = None
    if contract.mask_size:
        mask = graph.input(MASK, contract.mask_dtype, contract.shape(contract.mask_size))

    network = Network(graph, policy, contract.subspace)
    x = graph.concatenate([*map(network.convolve, planes), *features, *history], axis=1)
    memory = [network.gru(x, each) for each in memory]
    x = network.perceptron(graph.concatenate([*memory, x], axis=1))

    distribution = step.distribution
    indices = (
        _indices(x, mask, distribution, contract.float32) if distribution.discrete_sizes else None
    )
    x = _squashed(x, distribution)
    if policy.residual:
        actions = _corrected(x, observed, contract)
    else:
        actions = _actions(x, indices, policy, contract)
    for name, action in actions:
        graph.output(name, action, contract.shape(*contract.actions[name].shape))
    if history:
        longer = graph.concatenate([*features, *_as_inputs(x, indices, distribution), *history], 1)
        history = [longer.take(np.arange(step.history_size), axis=1)]
    if contract.state_size:
        next_state = graph.concatenate([*history, *memory], axis=1)
        graph.output(NEXT_STATE, next_state, contract.shape(contract.state_size))
    return graph.model({KEY: json.dumps(contract.to_json())})


def stored_contract(path: Path) -> dict[str, Any]:
    """That of the model in `path`, or nothing if polyspan did not write it."""
    onnx = require_onnx()
    from google.protobuf.message import DecodeError

    try:
        metadata = onnx.load_model_from_string(path.read_bytes()).metadata_props
        return json.loads({entry.key: entry.value for entry in metadata}.get(KEY, "{}"))
    except (DecodeError, ValueError):
        return {}


def _features(
    observed: dict[str, Tensor], policy: Policy, contract: Contract
) -> tuple[list[Tensor], list[Tensor]]:
    """The encoder and the normaliser, leaf by leaf: any picture's planes, and the other inputs."""
    continuous, discrete = [], []
    for leaf, x in zip(contract.inputs.values(), observed.values(), strict=True):
        if leaf.kind == "Box":
            continuous.append((x.astype(_precision(leaf, contract)), leaf.width))
        elif leaf.width:
            values = [np.arange(int(low), int(high) + 1) for low, high in leaf.bounds[..., 0].T]
            owners = np.repeat(np.arange(leaf.width), list(map(len, values)))
            flat = (x if contract.float32 else x.astype(np.int64)).apply("Flatten")
            discrete.append((flat.take(owners, axis=1).equals(np.concatenate(values)), len(owners)))
    (mean, scale, clip), picture, first = policy.normaliser, policy.step.picture, 0
    planes, others = [], []
    for x, width in continuous + discrete:
        rows, first = slice(first, first + width), first + width
        if picture and rows == picture.rows:
            x = x.apply("Transpose", perm=[0, *(axis + 1 for axis in picture.axes)])
            moments = pixel_moments(policy.normaliser, picture)
            planes.append(_standardised(x.reshape(0, *picture.sizes[0]), *moments, clip))
        else:
            others.append(_standardised(x.apply("Flatten"), mean[rows, 0], scale[rows, 0], clip))
    return planes, others


def _standardised(x: Tensor, mean: Array, scale: Array, clip: Array) -> Tensor:
    if (np.abs(mean) > HUGE).any():
        x = x.astype(np.float64)
    rough, rest = two_parts(mean, x.dtype)
    return ((x - rough - rest) * scale).clip(-clip, clip).astype(np.float32)


def _state(graph: Graph, contract: Contract) -> tuple[list[Tensor], list[Tensor]]:
    """The history and the memory, each in a list that is empty if the policy has none."""
    if not contract.state_size:
        return [], []
    state = graph.input(STATE, np.float32, contract.shape(contract.state_size))
    if not (contract.history_length and contract.memory_size):
        return ([], [state]) if contract.memory_size else ([state], [])
    history, memory = np.split(np.arange(contract.state_size), [-contract.memory_size])
    return [state.take(history, axis=1)], [state.take(memory, axis=1)]


def _squashed(outputs: Tensor, distribution: Distribution) -> Tensor:
    """`Distribution.squash` of the means."""
    if not distribution.squashed:
        return outputs
    bounded = np.pad(distribution.bounded, (0, distribution.size - distribution.num_continuous))
    squashed = outputs.apply("Tanh")
    return squashed if bounded.all() else squashed * bounded + outputs * (1 - bounded)


def _indices(
    outputs: Tensor, mask: Tensor | None, distribution: Distribution, float32: bool
) -> Tensor:
    """The likeliest index of each discrete action: (batch, discrete actions)."""
    sizes = np.array(distribution.discrete_sizes)[:, None]
    widest = sizes.max()
    starts = distribution.num_continuous + widest * np.arange(len(sizes))[:, None]
    # An action with fewer values repeats its last logit, and the first of equal logits wins.
    options = np.minimum(np.arange(widest), sizes - 1)
    logits = outputs.take(starts + options, axis=1)
    if mask is not None:
        allowed = mask.astype(np.float32).take(sizes.cumsum(axis=0) - sizes + options, axis=1)
        logits = logits * allowed + (1 - allowed) * EXCLUDED
    if not float32:
        return logits.apply("ArgMax", result=np.int64, axis=2, keepdims=0)
    is_largest = (logits - logits.apply("ReduceMax", axes=[2])).apply("Sign") + 1
    countdown = is_largest * (widest - np.arange(widest))
    return float(widest) - countdown.apply("ReduceMax", axes=[2], keepdims=0)


def _actions(
    outputs: Tensor, indices: Tensor | None, policy: Policy, contract: Contract
) -> Iterator[tuple[str, Tensor]]:
    """The decoder, leaf by leaf."""
    decoder, first = policy.decoder, 0
    for name, leaf in contract.actions.items():
        rows, first = np.arange(first, first + leaf.width).reshape(leaf.shape), first + leaf.width
        places, low, high = decoder.order[rows], decoder.low[rows, 0], decoder.high[rows, 0]
        if leaf.kind != "Box" and indices is not None:
            action = indices.take(places - decoder.distribution.num_continuous, axis=1) + low
        else:
            means = outputs.take(places, axis=1).astype(_precision(leaf, contract))
            rough, rest = two_parts(decoder.centre[rows, 0], means.dtype)
            bounds = inner_bounds(low, high) if contract.float32 else (low, high)
            action = (means * decoder.scale[rows, 0] + rest + rough).clip(*bounds)
            action = action if leaf.dtype.startswith("float") else action.apply("Round")
        yield name, action.astype(contract.dtype(leaf))


def _corrected(
    outputs: Tensor, observed: dict[str, Tensor], contract: Contract
) -> Iterator[tuple[str, Tensor]]:
    """A residual policy's actions, leaf by leaf. See `residual` for the limit."""
    assert contract.residual_bound is not None
    first = 0
    for (name, leaf), given in zip(
        contract.actions.items(), contract.controller_actions, strict=True
    ):
        rows, first = np.arange(first, first + leaf.width).reshape(leaf.shape), first + leaf.width
        base, bound = observed[given], contract.residual_bound[rows]
        reach, epsilon = limit_terms(bound, base.dtype)
        limit = (base.apply("Abs") * -epsilon + reach).apply("Max", 0)
        correction = outputs.take(rows, axis=1).astype(base.dtype) * bound
        yield name, _inside(base + correction.clip(limit.apply("Neg"), limit), leaf)


def _inside(action: Tensor, leaf: Space) -> Tensor:
    bounds = leaf.bounds.reshape(2, *leaf.shape)
    return action.clip(*inner_bounds(*bounds) if action.dtype == np.float32 else bounds)


def _as_inputs(
    outputs: Tensor, indices: Tensor | None, distribution: Distribution
) -> Iterator[Tensor]:
    """The action as the history holds it: `Distribution.as_inputs` of the likeliest sample."""
    if distribution.num_continuous:
        limit = np.where(distribution.bounded, 1, np.inf)
        yield outputs.take(np.arange(len(limit)), axis=1).clip(-limit, limit)
    if indices is not None:
        count, widest = len(distribution.discrete_sizes), max(distribution.discrete_sizes)
        repeated = indices.take(np.arange(count).repeat(widest), axis=1)
        yield repeated.equals(np.tile(np.arange(widest), count))


def _precision(leaf: Space, contract: Contract) -> Any:
    """Many small runtimes have no float64, so only a tensor that needs it gets it."""
    return np.promote_types(contract.dtype(leaf), np.float32)
