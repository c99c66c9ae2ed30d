from pathlib import Path

import pytest

from fuzzyflow.io.loader import load_source
from fuzzyflow.io.reader import read_raw_table
from fuzzyflow.options.sources import LoadOptions


def write_content(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.fixture
def read_table(tmp_path):
    """Return a function that reads a RawTable from a Path, or from the content of a file."""

    def read_source(source, expected_columns=(), **options):
        path = source
        if not isinstance(source, Path):
            path = tmp_path / "table"
            write_content(path, source)
        return read_raw_table(path, LoadOptions(str(path), **options), expected_columns)

    return read_source


@pytest.fixture
def load_content(tmp_path):
    """Return a function that writes text or bytes to a file, and returns its LoadResult."""

    def write_and_load(content, file_name="a.csv", **options):
        write_content(tmp_path / file_name, content)
        return load_source(LoadOptions(file_name, **options), tmp_path)

    return write_and_load


@pytest.fixture
def find_numeric_columns():
    """Return a function that names the typed numeric columns that are not declared categorical."""

    def find_names(raw_table):
        columns = zip(raw_table.column_names, raw_table.columns, strict=True)
        typed_names = {name for name, column in columns if column.type != "string"}
        return typed_names - raw_table.declared_categorical

    return find_names


@pytest.fixture
def convert_to_dict():
    """Return a function that converts a RawTable to a list of values for each column name."""
    return lambda raw_table: {
        name: column.to_pylist()
        for name, column in zip(raw_table.column_names, raw_table.columns, strict=True)
    }
