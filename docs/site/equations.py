"""A MkDocs hook that turns `math` blocks into MathML, which browsers draw with no script."""

import re

from latex2mathml.converter import convert

BLOCK = re.compile(r"^```math\n(.*?)^```", re.DOTALL | re.MULTILINE)


def on_page_markdown(markdown, **_):
    return BLOCK.sub(lambda block: f'<div class="equation">{_mathml(block[1])}</div>', markdown)


def _mathml(latex: str) -> str:
    spaced = '<mo lspace="0.17em" rspace="0.17em">log</mo>'  # the converter leaves no space
    return convert(latex, display="block").replace("<mi>log</mi>", spaced)
