"""The built-in pipelines, which `presets.ff` defines from public stages."""

from functools import cache
from importlib import resources
from typing import NamedTuple

from fuzzyflow.language import syntax
from fuzzyflow.language.parser import parse_program
from fuzzyflow.language.syntax import SourceText


class Preset(NamedTuple):
    """A built-in pipeline."""

    description: str
    text: str  # the source of its definition
    chain: syntax.CallChain


@cache
def load_presets() -> dict[str, Preset]:
    """Return the presets by name. In the file, each is a paragraph that starts with a comment."""
    file_text = resources.files("fuzzyflow.language").joinpath("presets.ff").read_text("utf-8")
    presets = {}
    for paragraph in file_text.strip().split("\n\n"):
        comment, definition_text = paragraph.split("\n", 1)
        (definition,) = parse_program(SourceText("presets.ff", definition_text))
        assert isinstance(definition, syntax.Definition)
        assert isinstance(definition.value, syntax.CallChain)
        description = comment.removeprefix("# ")
        presets[definition.name.value] = Preset(description, definition_text, definition.value)
    return presets
