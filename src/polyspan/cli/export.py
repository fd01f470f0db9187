"""`polyspan export`."""

from pathlib import Path
from typing import Annotated

import polyspan as ps
from polyspan.cli.options import (
    PolicyPath,
    check_new,
    shown_as,
)
from polyspan.cli.printing import print_json


def export(
    policy: PolicyPath,
    /,
    out: Annotated[Path, shown_as("FILE")],
    subspace: bool = False,
    json: bool = False,
) -> None:
    """Write a policy as an ONNX model, and print what the model takes and gives.

    Args:
        policy: A policy file or a run folder.
        out: A new file for the model, such as model.onnx.
        subspace: Keep all the anchors, and take the point as an input.
        json: Print the contract as JSON.
    """
    check_new(out)
    contract = ps.export(policy, out, subspace=subspace)
    if json:
        print_json(contract.to_json() | {"out": str(out)})
    else:
        print(f"{contract}\nThe model is in {out}")
