"""The documentation of `fuzzyflow.limits`."""

import re

from helpers import ROOT

from fuzzyflow import limits


def test_every_limit_is_documented():
    """Each constant has one row in docs/limits.md: `| description | value | name |`."""
    page_text = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| .+ \| ([\d,]+) \| `(\w+)` \|$", page_text, re.MULTILINE)
    assert sorted((name, value) for value, name in rows) == sorted(
        (name, f"{value:,}") for name, value in vars(limits).items() if name.isupper()
    )
