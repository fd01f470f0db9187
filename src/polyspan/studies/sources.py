"""The code that a job can run: ours, the user's modules, and the versions of the libraries."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import platform
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
# The parts of polyspan that can change a number: in training, and in any other job.
TRAINING = ("policy", "envs", "training")
ADAPTING = (*TRAINING, "recordings", "calibration", "adaptation", "studies.work")
LIBRARIES = ("numpy", "scipy", "jax", "jaxlib", "optax", "gymnasium")
# We read neither the libraries' imports nor our own, so we are told what does their physics.
ENGINES = {
    "polyspan.envs.mujoco": "mujoco",
    "polyspan.envs.maze": "minigrid",
    "gymnasium.envs.mujoco": "mujoco",
    "gymnasium.envs.box2d": "Box2D",
}


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


class Sources:
    """Reads each module once, and imports none."""

    def __init__(self) -> None:
        self.own: set[Path] = set()  # the user's top-level modules and packages that were met
        self.survey = functools.cache(self._survey)
        self._read = functools.cache(self._read_anew)

    def _survey(self, parts: tuple[str, ...], modules: frozenset[str]) -> dict[str, str]:
        """Digests of our `parts` and of the user's code that `modules` reach, and the versions."""
        found = {"library python": platform.python_version()}
        found |= {f"code polyspan.{part}": _digest_of_ours(part) for part in parts}
        seen, waiting = set(), [*modules, *LIBRARIES]
        while waiting:
            if (name := waiting.pop()) not in seen:
                seen.add(name)
                entry, imports = self._read(name)
                found |= entry
                waiting += imports
        return found

    def _read_anew(self, name: str) -> tuple[dict[str, str], set[str]]:
        top, parents = name.partition(".")[0], {name.rpartition(".")[0]} - {""}
        engines = {engine for user, engine in ENGINES.items() if name.startswith(user)}
        if top in ("polyspan", *sys.stdlib_module_names) or not (places := _places(_locate(top))):
            return {}, engines
        if {"site-packages", "dist-packages"} & set(places[0].parts):
            return {f"library {top}": _version(top)}, engines
        spec = _locate(name)
        if not (spec and spec.has_location and spec.origin):
            return {}, parents
        self.own.update(places)
        content, imports = _parsed(Path(spec.origin).read_bytes(), spec.parent or "")
        return {f"code {name}": content}, imports | parents


def _digest_of_ours(part: str) -> str:
    files = sorted(PACKAGE.joinpath(*part.split(".")).rglob("*.py"), key=Path.as_posix)
    return digest(b"".join(file.read_bytes() for file in files))


def _locate(name: str) -> ModuleSpec | None:
    parent = name.rpartition(".")[0]
    if not parent:
        with contextlib.suppress(ImportError, ValueError):
            return None if name == "__main__" else importlib.util.find_spec(name)
    elif (package := _locate(parent)) and package.submodule_search_locations:
        folders = list(package.submodule_search_locations)
        # Under its last name alone, or a folder with no __init__.py would need its parent imported.
        if spec := PathFinder.find_spec(name.rpartition(".")[2], folders):
            spec.name = name
        return spec
    return None


def _places(spec: ModuleSpec | None) -> list[Path]:
    if spec and spec.submodule_search_locations:
        return [Path(folder) for folder in spec.submodule_search_locations]
    return [Path(spec.origin)] if spec and spec.has_location and spec.origin else []


def _parsed(source: bytes, package: str) -> tuple[str, set[str]]:
    """A digest that comments, docstrings and layout do not change, and what may be imported."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # such as a compiled extension
        return digest(source), set()
    imports: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
        elif isinstance(node, ast.Import):
            imports.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            imports.update(_imported_from(node, package))
    return digest(ast.dump(tree).encode()), imports


def _imported_from(node: ast.ImportFrom, package: str) -> Iterator[str]:
    with contextlib.suppress(ImportError):
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield module
        yield from (f"{module}.{alias.name}" for alias in node.names)  # if they are modules


@functools.cache
def _version(top: str) -> str:
    found = list(metadata.distributions(name=top)) or [
        metadata.distribution(name) for name in metadata.packages_distributions().get(top, ())
    ]
    if not found:
        return "unknown"
    if found[0].read_text("direct_url.json") is None:
        return found[0].version
    # Installed from a folder or a repository, a package can change and keep its version.
    return f"{found[0].version}+{_recorded(found[0].files or ())}"


def _recorded(files: Iterable[metadata.PackagePath]) -> str:
    hashes = sorted(file.hash.value for file in files if file.hash and file.suffix == ".py")
    return digest(" ".join(hashes).encode())
