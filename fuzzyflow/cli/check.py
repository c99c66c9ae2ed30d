"""`fuzzyflow check`: validating a pipeline file or a model file."""

from fuzzyflow.cli.arguments import ProgramArgument
from fuzzyflow.cli.model_file import open_model
from fuzzyflow.errors import escape_control_characters
lazy from fuzzyflow.language.compiler import compile_program
lazy from fuzzyflow.language.syntax import read_source
lazy from fuzzyflow.serialization.reader import deserialize_model


def check_file(path: ProgramArgument) -> None:
    """Report all errors in a pipeline or model file, without training."""
    source = read_source(path)
    if source.is_model:
        open_model(path)
    else:
        for model_source in compile_program(source).model_sources:
            deserialize_model(model_source)
    print(escape_control_characters(f"{path}: no errors"))
