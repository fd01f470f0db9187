"""A policy as an ONNX model. In the model a sample is a row, as runtimes expect."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import import_extra
from polyspan.policy.contract import POINT, Contract
from polyspan.policy.domains import Domain
from polyspan.policy.endings import ONNX, POLICY, format_of
from polyspan.policy.graph import Graph, Tensor
from polyspan.policy.policy import Policy, as_policy, load
from polyspan.policy.spaces import Space
from polyspan.settings import checked
from polyspan.storage import PathLike, write_atomically

KEY = "polyspan.contract"
OPERATORS = {"tanh": "Tanh", "relu": "Relu"}
HUGE = 1e30  # beyond it, the distance from a mean may overflow in float32


def export(policy: Policy | PathLike, path: PathLike, *, subspace: bool = False) -> Contract:
    """Write an ONNX model that computes `act`, atomically, and return its contract.

    Args:
        policy: A policy, a policy file or a run folder.
        path: The model's file.
        subspace: Keep all the anchors, and take the point as an input.
    """
    policy, graph = as_policy(policy), Graph()
    contract = Contract.of(policy, checked("subspace", subspace, bool))
    x = graph.concatenate(list(_inputs(graph, policy, contract)), axis=1)
    mix = _mix(graph, policy.domain) if subspace else None
    for depth, layer in enumerate((policy.actor if subspace else policy.member).layers):
        if depth:
            x = x.apply(OPERATORS[policy.activation])
        x = x.apply("Gemm", *(_mixed(part, mix) for part in layer), transB=1)
    for name, action in _actions(x, policy, contract):
        graph.output(name, action, ("batch", *contract.actions[name].shape))
    write_atomically(Path(path).expanduser(), graph.model({KEY: json.dumps(contract.to_json())}))
    return contract


def check_ending(path: PathLike, policy: Policy | None = None) -> None:
    """Refuse now what `write_policy` would refuse after the work is done."""
    if format_of(Path(path), POLICY) == ONNX:
        import_extra("onnx", "onnx")


def write_policy(policy: Policy, path: PathLike) -> None:
    """Write `policy` in the format that the ending picks, or as a policy file if there is none."""
    if format_of(Path(path), POLICY) == POLICY:
        policy.save(path)
    else:
        export(policy, path)


def stored_trial(path: Path) -> int | None:
    """The number of the trial for which `write_policy` wrote this file, if it did."""
    is_policy = format_of(path, POLICY) == POLICY
    return (load(path).origin if is_policy else stored_contract(path)).get("trial")


def stored_contract(path: Path) -> dict[str, Any]:
    """That of the model in `path`, or nothing if `export` did not write it."""
    onnx = import_extra("onnx", "onnx")
    from google.protobuf.message import DecodeError

    try:
        metadata = onnx.load_model_from_string(path.read_bytes()).metadata_props
        return json.loads({entry.key: entry.value for entry in metadata}.get(KEY, "{}"))
    except (DecodeError, ValueError):
        return {}


def _inputs(graph: Graph, policy: Policy, contract: Contract) -> Iterator[Tensor]:
    """The encoder and the normaliser, leaf by leaf."""
    amounts, choices = [], []
    for name, leaf in contract.observations.items():
        flat = graph.input(name, leaf.dtype, ("batch", *leaf.shape)).apply("Flatten")
        if leaf.kind == "Box":
            amounts.append((flat.astype(_precision(leaf)), leaf.width))
        elif leaf.width:
            options = [np.arange(int(low), int(high) + 1) for low, high in leaf.bounds[..., 0].T]
            owners = np.repeat(np.arange(leaf.width), list(map(len, options)))
            repeated = flat.astype(np.int64).take(owners, axis=1)
            hot = repeated.apply("Equal", np.concatenate(options), result=bool)
            choices.append((hot.astype(np.float32), len(owners)))
    (mean, scale, clip), first = policy.normaliser, 0
    for x, width in amounts + choices:
        rows, first = slice(first, first + width), first + width
        if (np.abs(mean[rows]) > HUGE).any():
            x = x.astype(np.float64)
        # The mean goes in two parts, since float32 would round away a large offset's last digits.
        rough = mean[rows, 0].astype(x.dtype)
        standard = (x - rough - (mean[rows, 0] - rough)) * scale[rows, 0]
        yield standard.clip(-clip, clip).astype(np.float32)


def _mix(graph: Graph, domain: Domain) -> Tensor:
    """The domain's own formula, which NumPy runs on tensors as on any other objects."""
    point = graph.input(POINT, np.float32, (domain.size,))
    column = np.array([[point.take([index], axis=0)] for index in range(domain.size)], object)
    weights = domain.mix(np, column.reshape(domain.size, 1))[:, 0]
    return graph.concatenate([graph.tensor(weight, np.float32) for weight in weights], axis=0)


def _mixed(anchors: Array, mix: Tensor | None) -> Any:
    if mix is None or len(anchors) == 1:
        return anchors[0]
    flat = mix.apply("MatMul", anchors.reshape(len(anchors), -1))
    return flat.apply("Reshape", mix.graph.tensor(anchors.shape[1:], np.int64))


def _actions(outputs: Tensor, policy: Policy, contract: Contract) -> Iterator[tuple[str, Tensor]]:
    """The likeliest sample and the decoder, leaf by leaf."""
    decoder, distribution, first = policy.decoder, policy.decoder.distribution, 0
    for name, leaf in contract.actions.items():
        rows, first = np.arange(first, first + leaf.width).reshape(leaf.shape), first + leaf.width
        places, low, high = decoder.order[rows], decoder.low[rows, 0], decoder.high[rows, 0]
        if leaf.kind == "Box":
            means = outputs.take(places, axis=1).astype(_precision(leaf))
            action = (means * decoder.scale[rows, 0] + decoder.centre[rows, 0]).clip(low, high)
            action = action if leaf.dtype.startswith("float") else action.apply("Round")
        else:
            widest = max(distribution.discrete_sizes, default=1)
            starts = distribution.num_continuous + (places - distribution.num_continuous) * widest
            # A narrower choice repeats its last logit, and the first of equal ones wins.
            options = np.minimum(np.arange(widest), (high - low)[..., None])
            logits = outputs.take(starts[..., None] + options, axis=1)
            action = logits.apply("ArgMax", result=np.int64, axis=rows.ndim + 1, keepdims=0) + low
        yield name, action.astype(leaf.dtype)


def _precision(leaf: Space) -> Any:
    """Many small runtimes have no float64, so only a space that needs it gets it."""
    return np.promote_types(leaf.dtype, np.float32)
