"""`polyspan export`."""

from pathlib import Path
from typing import Annotated

import polyspan as ps
from polyspan.cli.options import Number, PolicyPath, check_new, shown_as
from polyspan.cli.printing import print_json
from polyspan.policy.endings import ONNX, POLICY, format_of


def export(
    policy: PolicyPath,
    /,
    out: Annotated[Path, shown_as("FILE")],
    subspace: bool = False,
    batch: Number = None,
    float32: bool = False,
    tolerance: Annotated[float, shown_as("X")] = 1e-5,
    json: bool = False,
) -> None:
    """Write a policy as an ONNX model or a C header, and print what that takes and gives.

    Args:
        policy: A policy file or a run folder.
        out: A new file, whose ending picks the format: .onnx, .h or .safetensors.
        subspace: Keep all the anchors, and take the point as an input.
        batch: Fix the batch size of an ONNX model.
        float32: Use only float32 in an ONNX model, as a C header always does.
        tolerance: Refuse if float32 would move an action by more than this share of its range.
            The default is 1e-5.
        json: Print the contract as JSON.
    """
    ending = format_of(out, ONNX)
    check_new(out)
    contract = ps.export(
        policy, out, subspace=subspace, batch=batch, float32=float32, tolerance=tolerance
    )
    if json:
        print_json(contract.to_json() | {"out": str(out)})
    elif ending == POLICY:
        print(f"The policy is in {out}")
    else:
        print(f"{contract}\nThe {'model' if ending == ONNX else 'header'} is in {out}")
