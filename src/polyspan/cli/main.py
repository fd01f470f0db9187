"""The entry point."""

import atexit
import dataclasses
import gc
import inspect
import sys
import warnings
from collections.abc import Callable, Iterable
from itertools import takewhile
from pathlib import Path

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec

from polyspan import __version__
from polyspan.cli.adapt import adapt, evaluate
from polyspan.cli.calibrate import calibrate
from polyspan.cli.export import export
from polyspan.cli.grow import grow
from polyspan.cli.printing import reserve_stdout_for_json
from polyspan.cli.record import record
from polyspan.cli.study import study
from polyspan.cli.tasks import tasks
from polyspan.cli.tracebacks import users_part
from polyspan.cli.train import train
from polyspan.cli.trial import STEPS, trial
from polyspan.cli.watch import watch
from polyspan.cli.words import whole_number
from polyspan.compile_cache import use_compile_cache
from polyspan.errors import PolyspanError
from polyspan.settings import choose

COMMANDS: dict[str, Callable[..., None]] = {
    command.__name__: command
    for command in (
        train,
        adapt,
        evaluate,
        trial,
        record,
        calibrate,
        grow,
        study,
        watch,
        export,
        tasks,
    )
}
ABOUT = "Train a subspace of policies once, then adapt to a changed system in a few episodes."
WHOLE_NUMBER = PrimitiveConstructorSpec[int](
    nargs=1,
    metavar="N",
    instance_from_str=lambda words: whole_number(words[0]),
    is_instance=lambda value: isinstance(value, int),
    str_from_instance=lambda value: [str(value)],
)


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
    except Exception as error:
        if shown := users_part(error):
            sys.exit(shown)
        raise


def _run(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        print(f"polyspan {__version__}")
        return
    commands, program, about = COMMANDS, "polyspan", ABOUT
    if _command(arguments, COMMANDS) == "trial":
        commands, program, about = STEPS, "polyspan trial", str(trial.__doc__)
        arguments = arguments[1:] or ["--help"]
        _command(arguments, STEPS)
    if arguments[0] in commands:
        _spell_flags(arguments, commands[arguments[0]])
    flags = set(takewhile(lambda word: word != "--", arguments))
    if "--json" in flags and not flags & {"-h", "--help"}:
        reserve_stdout_for_json()
    if any(":" in word or word.lower().endswith(".toml") for word in arguments):
        sys.path.insert(0, str(Path.cwd()))  # where `module:Name` may be, as with `python -m`
    for output in (sys.stdout, sys.stderr):  # a pipe on Windows may lack "±"
        output.reconfigure(errors="replace")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *_, **__: f"note: {message}\n"
    use_compile_cache()
    registry = ConstructorRegistry()
    registry.primitive_rule(lambda info: WHOLE_NUMBER if info.type is int else None)
    tyro.extras.subcommand_cli_from_dict(
        commands,
        prog=program,
        description=about,
        args=arguments,
        config=(tyro.conf.FlagCreatePairsOff,),
        registry=registry,
    )


def _command(arguments: list[str], valid: Iterable[str]) -> str:
    """Spell the first argument as the command that was meant."""
    if not arguments[0].startswith("-"):
        arguments[0] = choose(arguments[0], valid, "command")
    return arguments[0]


def _spell_flags(arguments: list[str], command: Callable[..., None]) -> None:
    """Likewise each flag. For a wrong one, tyro would print a box and has no public way not to."""
    names = []
    for parameter in inspect.signature(command).parameters.values():
        if dataclasses.is_dataclass(parameter.default):  # options that several commands share
            names += [field.name for field in dataclasses.fields(parameter.default)]
        elif parameter.kind is not parameter.POSITIONAL_ONLY:
            names.append(parameter.name)
    valid = [f"--{name.replace('_', '-')}" for name in (*names, "help")]
    for index, word in enumerate(arguments):
        if word == "--":  # all that follows is positional
            break
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            arguments[index] = choose(flag, valid, "flag") + equals + value
