"""Writing a policy in the format that the ending of the file's name picks."""

from pathlib import Path
from typing import Annotated, Any

from polyspan.errors import InputError
from polyspan.policy.endings import FORMATS, HEADER, ONNX, POLICY, format_of
from polyspan.policy.export import header, model
from polyspan.policy.export.contract import Contract
from polyspan.policy.export.float32 import TOLERANCE, check_float32
from polyspan.policy.export.graph import require_onnx
from polyspan.policy.export.residual import check_residual
from polyspan.policy.policy import Policy, as_policy, load
from polyspan.settings import Bounds, Positive, checked
from polyspan.storage import PathLike, write_atomically

BatchSize: Any = Annotated[int, Bounds(1, 4096)] | None  # the contract holds a sample batch
MOST_SAMPLE_NUMBERS = 4_000_000


def export(
    policy: Policy | PathLike,
    path: PathLike,
    *,
    subspace: bool = False,
    batch: int | None = None,
    float32: bool = False,
    tolerance: float = TOLERANCE,
) -> Contract:
    """Write an ONNX model or a C header that acts like the policy, and return its contract.

    Args:
        policy: A policy, a policy file or a run folder.
        path: The file, which is replaced atomically. It ends in .onnx, .h or .safetensors;
            a name with no ending gets an ONNX model.
        subspace: Keep all the anchors, and take the point as an input.
        batch: Fix the batch size of an ONNX model.
        float32: Use only float32 in an ONNX model, as a C header always does.
        tolerance: Refuse if float32 would move an action by more than this share of its range.
    """
    path = Path(path).expanduser()
    ending, subspace = format_of(path, ONNX), checked("subspace", subspace, bool)
    batch, tolerance = checked("batch", batch, BatchSize), checked("tolerance", tolerance, Positive)
    float32 = checked("float32", float32, bool) or ending == HEADER
    if batch and ending != ONNX:
        raise InputError(f"only an ONNX model has a batch size, and {path} is {FORMATS[ending]}")
    if float32 and ending == POLICY:
        raise InputError(f"float32 is for ONNX models, and {path} is a policy file")
    policy = as_policy(policy)
    width = policy.observation_space.width + policy.step.carry_size
    if batch and batch > (most := max(1, MOST_SAMPLE_NUMBERS // width)):
        raise InputError(
            f"batch must be at most {most} for inputs of {width:,} numbers, since the model holds "
            "a sample batch; without batch, it takes any size"
        )
    if ending != POLICY:
        check_residual(policy)
    if float32:
        check_float32(policy, subspace, tolerance)
    if ending == HEADER:
        text, described = header.build(policy, path.stem, subspace)
        write_atomically(path, text.encode("ascii"))
        return described
    contract = Contract.of(policy, subspace, batch, float32)
    if ending == ONNX:
        write_atomically(path, model.build(policy, contract))
    else:
        policy.save(path)
    return contract


def write_policy(policy: Policy, path: PathLike) -> None:
    """Write `policy` in the format that the ending picks, or as a policy file if there is none."""
    if format_of(Path(path), POLICY) == POLICY:
        policy.save(path)
    else:
        export(policy, path)


def check_ending(path: PathLike, policy: Policy | None = None) -> None:
    """Refuse now what `write_policy` would refuse later, for any member of `policy`."""
    ending = format_of(Path(path), POLICY)
    if ending != POLICY and policy is not None:
        check_residual(policy)
    if ending == ONNX:
        require_onnx()
    elif ending == HEADER and policy is not None:
        check_float32(policy, subspace=True)


def stored_trial(path: Path) -> int | None:
    """The number of the trial for which `write_policy` wrote this file, if it did."""
    ending = format_of(path, POLICY)
    if ending == HEADER:
        return header.stored_trial(path)
    return (load(path).origin if ending == POLICY else model.stored_contract(path)).get("trial")
