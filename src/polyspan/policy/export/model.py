"""A policy as an ONNX model. In the model a sample is a row, as runtimes expect."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.distribution import Distribution
from polyspan.policy.domains import Domain
from polyspan.policy.export.contract import NEXT_STATE, POINT, STATE, Contract
from polyspan.policy.export.float32 import HUGE, inner_bounds, two_parts
from polyspan.policy.export.formulas import anchor_weights
from polyspan.policy.export.graph import Graph, Tensor, require_onnx
from polyspan.policy.policy import Policy
from polyspan.policy.spaces import Space

KEY = "polyspan.contract"
OPERATORS = {"tanh": "Tanh", "relu": "Relu"}


def build(policy: Policy, contract: Contract) -> bytes:
    graph, distribution = Graph(), policy.decoder.distribution
    x = features = graph.concatenate(list(_features(graph, policy, contract)), axis=1)
    if contract.state_size:
        state = graph.input(STATE, np.float32, contract.shape(contract.state_size))
        x = graph.concatenate([features, state], axis=1)
    mix = _mix(graph, policy.domain) if contract.subspace else None
    for depth, layer in enumerate((policy.actor if contract.subspace else policy.member).layers):
        if depth:
            x = x.apply(OPERATORS[policy.activation])
        x = x.apply("Gemm", *(_mixed(part, mix) for part in layer), transB=1)
    indices = _indices(x, distribution, contract.float32) if distribution.discrete_sizes else None
    for name, action in _actions(x, indices, policy, contract):
        graph.output(name, action, contract.shape(*contract.actions[name].shape))
    if contract.state_size:
        longer = graph.concatenate([features, *_as_inputs(x, indices, distribution), state], axis=1)
        next_state = longer.take(np.arange(contract.state_size), axis=1)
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


def _features(graph: Graph, policy: Policy, contract: Contract) -> Iterator[Tensor]:
    """The encoder and the normaliser, leaf by leaf."""
    continuous, discrete = [], []
    for name, leaf in contract.observations.items():
        flat = graph.input(name, contract.dtype(leaf), contract.shape(*leaf.shape)).apply("Flatten")
        if leaf.kind == "Box":
            continuous.append((flat.astype(_precision(leaf, contract)), leaf.width))
        elif leaf.width:
            values = [np.arange(int(low), int(high) + 1) for low, high in leaf.bounds[..., 0].T]
            owners = np.repeat(np.arange(leaf.width), list(map(len, values)))
            repeated = (flat if contract.float32 else flat.astype(np.int64)).take(owners, axis=1)
            discrete.append((repeated.equals(np.concatenate(values)), len(owners)))
    (mean, scale, clip), first = policy.normaliser, 0
    for x, width in continuous + discrete:
        rows, first = slice(first, first + width), first + width
        if (np.abs(mean[rows]) > HUGE).any():
            x = x.astype(np.float64)
        rough, rest = two_parts(mean[rows, 0], x.dtype)
        yield ((x - rough - rest) * scale[rows, 0]).clip(-clip, clip).astype(np.float32)


def _mix(graph: Graph, domain: Domain) -> Tensor:
    point = graph.input(POINT, np.float32, (domain.size,))
    weights = anchor_weights(domain, [point.take([index], axis=0) for index in range(domain.size)])
    return graph.concatenate([graph.tensor(weight, np.float32) for weight in weights], axis=0)


def _mixed(anchors: Array, mix: Tensor | None) -> Any:
    if mix is None or len(anchors) == 1:
        return anchors[0]
    flat = mix.apply("MatMul", anchors.reshape(len(anchors), -1))
    return flat.apply("Reshape", mix.graph.tensor(anchors.shape[1:], np.int64))


def _indices(outputs: Tensor, distribution: Distribution, float32: bool) -> Tensor:
    """The likeliest index of each discrete action: (batch, discrete actions)."""
    sizes = np.array(distribution.discrete_sizes)[:, None]
    widest = sizes.max()
    starts = distribution.num_continuous + widest * np.arange(len(sizes))[:, None]
    # An action with fewer values repeats its last logit, and the first of equal logits wins.
    logits = outputs.take(starts + np.minimum(np.arange(widest), sizes - 1), axis=1)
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
