"""A MkDocs hook that writes the reference of the commands, from their own help."""

import io
import re
from contextlib import redirect_stdout, suppress

from mkdocs.structure.files import File

from polyspan.cli.main import COMMANDS, _run
from polyspan.cli.trial import STEPS


def on_files(files, config):
    commands = []
    for name in COMMANDS:
        commands += [f"trial {step}" for step in STEPS] if name == "trial" else [name]
    sections = [f"## polyspan {each}\n\n```text\n{_help(each)}\n```" for each in commands]
    content = "\n\n".join(["# Commands", "This is what `--help` prints.", *sections])
    files.append(File.generated(config, "commands.md", content=content))
    return files


def _help(command: str) -> str:
    output = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with redirect_stdout(output), suppress(SystemExit):
        _run([*command.split(), "--help"])
    output.seek(0)
    return re.sub(r"\x1b\[[\d;]*m", "", output.read()).strip()  # without the colours
