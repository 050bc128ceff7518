"""The code in the docs, for tests that run it as it stands there."""

import re

from harness.paths import ROOT


def documented(page, words):
    """The one code block of a page, such as "docs/running.md", that has those words."""
    blocks = re.findall(r"^```\w+\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    (block,) = [block for block in blocks if words in block]
    return block
