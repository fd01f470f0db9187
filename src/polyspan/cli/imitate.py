"""`polyspan imitate`."""

import itertools
from pathlib import Path
from typing import Annotated

import polyspan as ps
from polyspan.cli.options import UNCHANGED, ChangeOptions, Number, Words, check_new, shown_as
from polyspan.cli.outputs import write_result
from polyspan.cli.printing import print_json
from polyspan.cli.words import nested, pairs
from polyspan.settings import choose


def imitate(
    controller: Annotated[str, shown_as("CONTROLLER")],
    env: Annotated[str, shown_as("ENV")],
    /,
    out: Annotated[Path | None, shown_as("FILE")] = None,
    steps: Number = None,
    seed: int = 0,
    set: Annotated[Words, shown_as("KEY=VALUE ...")] = (),
    json: bool = False,
    changes: ChangeOptions = UNCHANGED,
) -> None:
    """Copy your controller into a policy, in a simulator, and say how faithful the copy is.

    Args:
        controller: module:object, an ONNX file, or a policy file.
        env: The simulator. With ranges, the copy learns on all of those systems.
        out: A new policy file, ONNX model or C header. The default is copy-N.safetensors.
        steps: How many steps to learn from. The default is 80,000.
        seed: The same seed gives the same copy.
        set: Settings of the network or the algorithm, as in network.history=8.
        json: Print the result as JSON.
    """
    from polyspan.policy.export import check_ending

    target = changes.applied(env)
    settings = nested(pairs(set), lambda key: choose(key, ("algo", "network"), "setting"))
    names = (Path(f"copy-{number}.safetensors") for number in itertools.count(1))
    out = out or next(name for name in names if not name.exists())
    check_ending(out)
    check_new(out)
    copy = ps.imitate(controller, target, steps=steps, seed=seed, **settings)
    write_result(copy, out)
    assert copy.fidelity
    if json:
        report = {"env": str(target), "history": copy.history_length, "out": str(out)}
        print_json(report | copy.fidelity.to_json())
    else:
        print(f"The copy is {'' if copy.fidelity.faithful else 'not '}faithful. It is in {out}")
