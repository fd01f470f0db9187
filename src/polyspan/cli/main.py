"""The entry point."""

import atexit
import gc
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import tyro

from polyspan import __version__
from polyspan.cli.adapt import adapt, evaluate
from polyspan.cli.export import export
from polyspan.cli.study import study
from polyspan.cli.tasks import tasks
from polyspan.cli.train import train
from polyspan.cli.trial import STEPS, trial
from polyspan.cli.watch import watch
from polyspan.compile_cache import use_compile_cache
from polyspan.errors import PolyspanError
from polyspan.settings import choose

COMMANDS: dict[str, Callable[..., None]] = {
    command.__name__: command
    for command in (train, adapt, evaluate, trial, study, watch, export, tasks)
}
ABOUT = "Train a subspace of policies once, then adapt to a changed system in a few episodes."


def main() -> None:
    # Importing JAX makes a million objects that live to the end. Sweeping them for cycles again
    # and again, and once more at exit, would take a fifth of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        _run(sys.argv[1:] or ["--help"])
    except PolyspanError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(
            f"error: cannot use {error.filename}: {error.strerror}"
            if error.filename
            else f"error: {error}"
        )
    except KeyboardInterrupt as interrupt:
        print(": ".join(["interrupted", *interrupt.args]), file=sys.stderr)
        sys.exit(130)


def _run(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        print(f"polyspan {__version__}")
        return
    commands, program, about = COMMANDS, "polyspan", ABOUT
    if _command(arguments, COMMANDS) == "trial":
        commands, program, about = STEPS, "polyspan trial", str(trial.__doc__)
        arguments = arguments[1:] or ["--help"]
        _command(arguments, STEPS)
    if any(":" in word or word.lower().endswith(".toml") for word in arguments):
        sys.path.insert(0, str(Path.cwd()))  # where `module:Name` may be, as with `python -m`
    for output in (sys.stdout, sys.stderr):  # a pipe on Windows may lack "±"
        output.reconfigure(errors="replace")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *_, **__: f"note: {message}\n"
    use_compile_cache()
    tyro.extras.subcommand_cli_from_dict(
        commands,
        prog=program,
        description=about,
        args=arguments,
        config=(tyro.conf.FlagCreatePairsOff,),
    )


def _command(arguments: list[str], valid: Iterable[str]) -> str:
    """Spell the first argument as the command that was meant."""
    if not arguments[0].startswith("-"):
        arguments[0] = choose(arguments[0], valid, "command")
    return arguments[0]
