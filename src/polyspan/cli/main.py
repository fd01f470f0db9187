"""The entry point."""

import atexit
import dataclasses
import gc
import inspect
import sys
import warnings
from collections.abc import Callable, Iterable
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from typing import Any

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec

from polyspan import __version__
from polyspan.cli.printing import reserve_stdout_for_json, survive_closed_pipes
from polyspan.cli.tracebacks import users_part
from polyspan.cli.words import whole_number
from polyspan.compile_cache import use_compile_cache
from polyspan.errors import PolyspanError
from polyspan.settings import choose

# Each command, and its module under `polyspan.cli`. Only the one that runs is imported.
COMMANDS = {
    "train": "train",
    "adapt": "adapt",
    "evaluate": "evaluate",
    "trial": "trial",
    "record": "record",
    "calibrate": "calibrate",
    "grow": "grow",
    "imitate": "imitate",
    "study": "study",
    "tune": "tune",
    "watch": "watch",
    "export": "export",
    "tasks": "tasks",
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
    name, program, about = _command(arguments, COMMANDS), "polyspan", ABOUT
    commands: dict[str, Callable[..., None]] = {
        each: getattr(import_module(f"polyspan.cli.{module}"), each)
        for each, module in COMMANDS.items()
        if each == name or name not in COMMANDS
    }
    if name == "trial":
        program, about = "polyspan trial", str(commands["trial"].__doc__)
        commands, arguments = import_module("polyspan.cli.trial").STEPS, arguments[1:] or ["--help"]
        name = _command(arguments, commands)
    if name in commands:
        _spell_flags(arguments, commands[name])
    flags = set(takewhile(lambda word: word != "--", arguments))
    if "--json" in flags and not flags & {"-h", "--help"}:
        reserve_stdout_for_json()
    if any(":" in word or word.lower().endswith(".toml") for word in arguments):
        sys.path.insert(0, str(Path.cwd()))  # where `module:Name` may be, as with `python -m`
    survive_closed_pipes()
    for output in (sys.stdout, sys.stderr):  # a pipe on Windows may lack "±"
        output.reconfigure(errors="replace")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *_, **__: f"note: {message}\n"
    use_compile_cache()
    registry = ConstructorRegistry()
    registry.primitive_rule(lambda info: WHOLE_NUMBER if info.type is int else None)
    options: dict[str, Any] = dict(config=(tyro.conf.FlagCreatePairsOff,), registry=registry)
    if name in commands:
        tyro.cli(commands[name], prog=f"{program} {name}", args=arguments[1:], **options)
    else:
        tyro.extras.subcommand_cli_from_dict(
            commands, prog=program, description=about, args=arguments, **options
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
