"""A MkDocs hook for links that leave docs/.

Pages link to the README, examples and benchmarks by their paths in the repository, which is right
on a git host. This copies those files into the site, and points the links at the copies.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def on_files(files, config):
    outside = {"README.md"}
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        source = page.relative_to(ROOT).as_posix()
        outside |= {_resolved(link, source) for link in LINK.findall(page.read_text("utf-8"))}
    for path in sorted(outside | {"CHANGELOG.md"}):
        if not path.startswith("docs/") and (ROOT / path).is_file():
            files.append(File.generated(config, _in_site(path), abs_src_path=str(ROOT / path)))
    return files


def on_page_markdown(markdown, page, **_):
    if page.file.abs_src_path is None:  # a page of the reference, which has no file
        return markdown
    source = Path(page.file.abs_src_path).relative_to(ROOT).as_posix()
    folder = posixpath.dirname(page.file.src_uri) or "."
    return LINK.sub(
        lambda link: posixpath.relpath(_in_site(_resolved(link[0], source)), folder), markdown
    )


def _resolved(link: str, source: str) -> str:
    """The path in the repository that a link in the file `source` leads to."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(source), link))


def _in_site(path: str) -> str:
    return "index.md" if path == "README.md" else path.removeprefix("docs/")
