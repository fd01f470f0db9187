"""A MkDocs hook that turns `math` blocks into MathML, which browsers draw with no script."""

import re

from latex2mathml.converter import convert

BLOCK = re.compile(r"^```math\n(.*?)^```", re.DOTALL | re.MULTILINE)


def on_page_markdown(markdown, **_):
    return BLOCK.sub(
        lambda block: f'<div class="equation">{convert(block[1], display="block")}</div>', markdown
    )
