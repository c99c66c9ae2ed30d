import pytest

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io import text_file
from fuzzyflow.io.reader import read_chunks
from fuzzyflow.options.sources import LoadOptions


@pytest.mark.parametrize(
    ("file_encoding", "declared_encoding", "has_note"),
    [
        ("cp1252", None, True),
        ("cp1252", "cp1252", False),
        ("utf-8", None, False),
        ("utf-16", None, False),
    ],
)
def test_only_fallback_encoding_produces_note(
    read_table, convert_to_dict, file_encoding, declared_encoding, has_note
):
    raw_table = read_table(
        "x,town\n1,Orléans\n2,Köln\n".encode(file_encoding), encoding=declared_encoding
    )
    assert convert_to_dict(raw_table)["town"] == ["Orléans", "Köln"]
    assert len(raw_table.notes) == (1 if has_note else 0)
    assert all("Windows-1252" in note and "`encoding`" in note for note in raw_table.notes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("sample_bytes", [20, 22, 24, 26])
def test_encoding_sample_may_end_at_any_byte(tmp_path, monkeypatch, encoding, sample_bytes):
    monkeypatch.setattr(text_file, "_STREAM_SAMPLE_BYTES", sample_bytes)
    (path := tmp_path / "a.csv").write_text("x,town\n" + "1,東京都\n" * 9, encoding=encoding)
    (raw_table,) = read_chunks(path, LoadOptions("a.csv"), ["town"])
    assert raw_table.columns[1].unique().to_pylist() == ["東京都"]


def test_undecodable_byte_after_encoding_sample_raises_when_streaming(
    tmp_path, monkeypatch, read_table
):
    monkeypatch.setattr(text_file, "_STREAM_SAMPLE_BYTES", 20)
    (path := tmp_path / "a.csv").write_text("x,y\n" + "1,a\n" * 50 + "2,Köln\n", encoding="cp1252")
    assert read_table(path).columns[1][-1].as_py() == "Köln"
    with pytest.raises(FuzzyflowError, match=r"`2,K.ln` is not valid utf-8(.|\n)*`encoding`"):
        list(read_chunks(path, LoadOptions("a.csv"), ()))
