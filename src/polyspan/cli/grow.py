"""`polyspan grow`."""

import itertools
import sys
from pathlib import Path
from typing import Annotated

import polyspan as ps
from polyspan.cli.options import (
    UNCHANGED,
    ChangeOptions,
    Env,
    Number,
    Words,
    check_new,
    shown_as,
)
from polyspan.cli.printing import print_json
from polyspan.cli.words import nested, pairs
from polyspan.settings import choose


def grow(
    policy: Annotated[str, shown_as("POLICY")],
    env: Env = None,
    /,
    out: Annotated[Path | None, shown_as("FILE")] = None,
    steps: Number = None,
    seed: int = 0,
    reuse: Annotated[float | None, shown_as("SHARE")] = None,
    fresh: bool = False,
    residual: Annotated[tuple[float, ...], shown_as("BOUND ...")] = (),
    controller: Annotated[str | None, shown_as("CONTROLLER")] = None,
    set: Annotated[Words, shown_as("KEY=VALUE ...")] = (),
    workers: Number = None,
    json: bool = False,
    changes: ChangeOptions = UNCHANGED,
) -> None:
    """Train one more anchor on a changed system. The old members act as before.

    Args:
        policy: A policy file or a run folder. Or your own controller, as module:object or an ONNX
            file, which is first imitated.
        env: The environment. The default is the one that the policy was trained on.
        out: A new file for the grown policy. The default is the first free grown-N.safetensors.
        steps: The budget. The default is a quarter of the policy's training.
        seed: The same seed gives the same anchor.
        reuse: Add no anchor if an old member's return is within this share of its, such as 0.05.
        fresh: Train the anchor from new weights, and not from the best member.
        residual: Keep the controller POLICY, and train a correction to its action. This is the
            largest correction in the action's units: one number, or one for each action.
        controller: The controller of a residual policy from a file.
        set: Settings of the algorithm or the network, as in algo.epochs=4 network.history=2.
        workers: Processes that step your environment; 0 for none. By default, used if they pay.
        json: Print the result as JSON.
    """
    from polyspan.policy.attaching import as_start
    from polyspan.policy.export import check_ending, write_policy
    from polyspan.training.subspace.anchors import is_copy

    before = as_start(policy, controller, residual or None)
    known = before if isinstance(before, ps.Policy) else None
    target = changes.for_testing(before, env)
    settings = nested(pairs(set), lambda key: choose(key, ("algo", "network"), "setting"))
    out = out or _free_name()
    check_ending(out, known)
    check_new(out)
    settings |= dict(steps=steps, seed=seed, reuse=reuse, fresh=fresh, workers=workers)
    settings |= dict(residual=residual or None)
    try:
        grown = ps.grow(before, target, **settings)
    except BaseException as error:
        if so_far := getattr(error, "policy", None):
            write_policy(so_far, out)
            print(f"The policy so far is in {out}", file=sys.stderr)
        raise
    write_policy(grown, out)
    assert grown.history
    added = grown.domain.anchors > (known.domain.anchors if known else 1)
    copied = bool(added and known and is_copy(grown, known))
    if json:
        report = {"env": str(target), "added": added, "copied": copied}
        report |= {"anchors": grown.origin.get("anchors")}
        print_json(report | {"point": grown.point, "steps": grown.history.steps, "out": str(out)})
        return
    print(f"Took {grown.history.steps:,} steps in {grown.history.seconds:.1f} s.")
    if added:
        print(f"The policy has {grown.domain.anchors} anchors, and stands at the one for {target}.")
        if copied:
            print("Training did not improve on the best old member, so that anchor is its copy.")
    else:
        print("An old member does about as well, so the policy stands at it, with no new anchor.")
    print(f"It is in {out}")


def _free_name() -> Path:
    names = (Path(f"grown-{number}.safetensors") for number in itertools.count(1))
    return next(name for name in names if not name.exists())
