"""A MkDocs hook that writes the API reference: a page for each topic, with every public name.

mkdocstrings fills the pages from the source, which it reads without importing JAX.
"""

import json

from mkdocs.structure.files import File

import polyspan

# A name goes to the topic that has the longest prefix of its module. The last takes all the rest.
TOPICS = {
    "Training": ("training", "tuning"),
    "Algorithms": ("training.algorithms", "training.sac"),
    "Methods": ("training.methods",),
    "Policies": ("policy",),
    "Adapting": ("adaptation", "video"),
    "Recording and calibrating": ("recordings", "calibration"),
    "Tasks": ("envs",),
    "Faults": ("envs.faults",),
    "Studies": ("studies",),
    "Errors": ("",),
}
# Functions return these, so their constructors are not shown.
RESULTS = "Adaptation Calibration Controller History Policy Score Space Study Task Trial"
# For these classes, the reference shows just these members, whether they are inherited or not.
MEMBERS = {
    "Task": "make ranges at nominal drawn scaled",
    "Space": "box discrete width",
    "Range": "middle",
    "Equations": "step observe starts state_of",
    "Robot": "reward observe terminated start",
    "Simplex": "size centre corners spread",
}


def on_config(config):
    reference = next(each["Reference"] for each in config.nav if "Reference" in each)
    pages = [{topic: _path(topic)} for topic in TOPICS]
    reference[reference.index("api.md")] = {"Python API": [{"Overview": "api.md"}, *pages]}


def on_files(files, config):
    for topic in TOPICS:
        entries = "".join(map(_entry, _names(topic)))
        files.append(File.generated(config, _path(topic), content=f"# {topic}\n{entries}"))
    return files


def on_page_markdown(markdown, page, **_):
    """End the overview with a link to every name."""
    if page.file.src_uri != "api.md":
        return markdown
    rows = [
        f"| {topic} | {', '.join(f'[`{name}`][polyspan.{name}]' for name in _names(topic))} |"
        for topic in TOPICS
    ]
    return "\n".join([markdown, "## Index\n", "| Topic | Names |", "| --- | --- |", *rows])


def _entry(name: str) -> str:
    options = {"merge_init_into_class": name not in RESULTS.split()}
    if name in MEMBERS:
        options |= {"members": MEMBERS[name].split(), "inherited_members": True}
    return f"\n::: polyspan.{name}\n    options: {json.dumps(options)}\n"


def _names(topic: str) -> list[str]:
    """The topic's functions, then a base class with the topic's own name, then other classes."""
    names = [name for name, module in polyspan._MODULE_OF.items() if _topic(module) == topic]
    return sorted(names, key=lambda name: (name[0].isupper(), f"{name}s" != topic, name))


def _topic(module: str) -> str:
    matches = [
        (len(prefix), topic)
        for topic, prefixes in TOPICS.items()
        for prefix in prefixes
        if module.startswith(prefix)
    ]
    return max(matches)[1]


def _path(topic: str) -> str:
    return f"api/{topic.lower().replace(' ', '-')}.md"
