"""Loading a table: file formats, type inference, excluded columns and invalid files."""

import csv
import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import load_sample_frame, load_sample_table

from fuzzyflow import limits
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.loader import load_source
from fuzzyflow.options.sources import LoadOptions

X, Y = load_sample_frame("heart")
FRAME = X.assign(sex=X.sex.replace("female", "féminin"), **{"class": Y})
FRAME.loc[[3, 7], ["oldpeak", "thal"]] = np.nan
CSV_TEXT = FRAME.to_csv(index=False)


def format_arff(keel=False, sparse=False):
    lines = ["% a comment", "@relation heart"]
    for name, column in FRAME.items():
        arff_type = (
            "integer [0, 600]"
            if column.dtype.kind in "if"
            else "{" + ", ".join(column.dropna().unique()) + "}"
        )
        lines.append(f"@ATTRIBUTE '{name}' {arff_type}")
    if keel:
        lines += [f"@inputs {', '.join(X)}", "@outputs class"]
    lines.append("@data")
    for row in FRAME.astype(object).fillna("<null>" if keel else "?").itertuples(index=False):
        sparse_items = (f"{i} {cell}" for i, cell in enumerate(row) if cell not in (0, "male"))
        lines.append("{" + ", ".join(sparse_items) + "}" if sparse else ", ".join(map(str, row)))
    return "\n".join(lines)


def format_r_csv():
    text = FRAME.to_csv(index_label=False, quoting=csv.QUOTE_NONNUMERIC, na_rep="NA")
    return text.replace('"NA"', "NA")


def build_workbook():
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        pd.DataFrame([["notes"]]).to_excel(writer, sheet_name="about", header=False, index=False)
        FRAME.to_excel(writer, startrow=2, startcol=1)
    return buffer.getvalue()


CONTENT_BUILDERS = {
    "semicolons.csv": lambda: FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted_commas.csv": lambda: FRAME.to_csv(index=False, decimal=","),
    "tabs.tsv": lambda: FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "pipes.txt": lambda: FRAME.to_csv(index=False, sep="|"),
    "aligned.txt": lambda: FRAME.to_string(index=False, na_rep="?"),
    "byte_order_mark.csv": lambda: CSV_TEXT.encode("utf-8-sig"),
    "windows.csv": lambda: CSV_TEXT.replace("\n", "\r\n").encode("cp1252"),
    "mac.csv": lambda: CSV_TEXT.replace("\n", "\r"),
    "compressed.csv.gz": lambda: gzip.compress(CSV_TEXT.encode()),
    "title.csv": lambda: "Heart study, 1993\n\n" + CSV_TEXT,
    "padded_title.csv": lambda: "Heart study" + "," * 13 + "\n" + CSV_TEXT,
    "empty_rows.csv": lambda: CSV_TEXT.replace("\n", "\n\n", 5).replace(
        "present\n", "present\n  \n" + "," * 13 + "\n", 2
    ),
    "spaces.csv": lambda: CSV_TEXT.replace(",", " , "),
    "spaces_and_quotes.csv": lambda: FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(
        ",", ", "
    ),
    "case.csv": lambda: (
        CSV_TEXT.replace("age,", "AGE,", 1)
        .replace(",class", ",Class")
        .replace(",male", ",Male", 3)
        .replace("absent", "ABSENT", 2)
    ),
    "trailing.csv": lambda: CSV_TEXT.replace("\n", ",\n").replace("class,", "class"),
    "index.csv": lambda: FRAME.to_csv(),
    "two_indices.csv": lambda: pd.read_csv(io.StringIO(FRAME.to_csv())).to_csv(),
    "concatenated.csv": lambda: FRAME[:99].to_csv(index=False) + FRAME[99:].to_csv(index=False),
    "indexed.parquet": lambda: FRAME.set_index(
        pd.Index(range(270), name="key").astype(float)
    ).to_parquet(),
    "r.csv": format_r_csv,
    "book.xlsx": build_workbook,
    "table.parquet": lambda: FRAME.to_parquet(),
    "weka.arff": format_arff,
    "sparse.arff": lambda: format_arff(sparse=True),
    "keel.dat": lambda: format_arff(keel=True),
}


def extract_contents(table):
    """Return the inputs, classes and labels of `table` in a form that `==` can compare."""
    columns = [
        (c.name.lower(), c.categories, np.nan_to_num(c.values, nan=-9).tolist())
        for c in table.columns
    ]
    return columns, table.target.output_spec.classes, table.target.values.tolist()


@pytest.mark.parametrize("name", CONTENT_BUILDERS)
def test_format_variant_equals_reference_csv(load_content, command, name):
    assert extract_contents(
        load_content(CONTENT_BUILDERS[name](), name, target="class").table
    ) == extract_contents(load_content(CSV_TEXT).table)
    model = Path(__file__).parents[1] / "models/format_1_readable.ff"
    assert command("predict", model, name).stdout == command("predict", model, "a.csv").stdout != ""


def test_headerless_file_is_loaded_and_scored(load_content, program, command):
    headerless_text = CSV_TEXT.split("\n", 1)[1]
    assert extract_contents(
        load_content(headerless_text, names=tuple(FRAME)).table
    ) == extract_contents(load_content(CSV_TEXT, names=tuple(FRAME)).table)
    assert load_content(headerless_text, "a.data").table.row_count == 270
    with pytest.raises(FuzzyflowError, match="it has no header"):
        load_content(headerless_text, "a.data", target="class")
    program(f'train readable on load("a.data", names={list(FRAME)}) {{ save "m.ff" }}')
    assert (
        command("predict", "m.ff", "a.data").stdout
        == command("predict", "m.ff", "a.csv").stdout
        != ""
    )


def test_sample_tables_have_expected_shapes():
    shapes = {
        name: (load_sample_table(name).row_count, len(load_sample_table(name).columns))
        for name in ("heart", "thyroid", "iris", "wine")
    }
    assert shapes == {
        "heart": (270, 13),
        "thyroid": (3163, 25),
        "iris": (150, 4),
        "wine": (178, 13),
    }


def test_categories_resembling_missing_markers_or_numbers_are_preserved(load_content):
    table = load_content(
        "x,zip,land,y\n1,007,NA,None\nNA,010,EU,NA\n?,7,,01\nnan,007,na,None\n"
    ).table
    assert np.isnan(table.get_column("x").values).sum() == 3
    assert table.get_column("zip").categories == ("007", "010", "7")
    assert table.get_column("land").categories == ("EU", "NA")
    assert table.target.output_spec.classes == ("01", "NA", "None")


@pytest.mark.parametrize(
    ("texts", "options", "expected"),
    [
        (["1,234.5", "2,000"], {}, [1234.5, 2000]),
        (["1.234,5", "2.000"], {}, [1234.5, 2000]),
        (["1,234", "0,5"], {}, [1.234, 0.5]),
        (["1,234", "5"], {"decimal": "point"}, [1234, 5]),
        (["12.5%", "−0.3"], {}, [0.125, -0.3]),
        (["$1 200", "-999.0"], {"missing": (-999.0,)}, [1200, np.nan]),
    ],
)
def test_formatted_numbers_are_parsed(load_content, texts, options, expected):
    table = load_content(f"x;y\n{texts[0]};a\n{texts[1]};b\n", **options).table
    np.testing.assert_array_equal(table.get_column("x").values, expected)


def test_unusable_columns_are_excluded(load_content):
    unusable_columns = {
        "n": np.arange(270) + 1,
        "patient_id": np.random.default_rng(0).permutation(10**6)[:270],
        "code": [f"P{i}" for i in range(270)],
        "seen": pd.date_range("2020-01-01", periods=27).repeat(10),
        "notes": [f"was seen by the doctor {i % 200} times" for i in range(270)],
        "same": 1,
        "none": np.nan,
    }
    text = FRAME.sort_values("class").assign(**unusable_columns).to_csv(index=False)
    result = load_content(text, target="class")
    assert set(result.excluded_columns) == set(unusable_columns)
    assert len(result.notes) == len(unusable_columns)
    assert (
        load_content(text, target="class", numeric=("n",)).table.get_column("n").values.max() == 270
    )


def test_composed_and_decomposed_accents_are_one_category(load_content):
    assert load_content("x,y\n1,é\n2,e\u0301\n3,é\n4,a\n").table.target.output_spec.classes == (
        "a",
        "é",
    )


@pytest.mark.parametrize(
    "numbers",
    [
        np.append(np.arange(199), 198),
        np.random.default_rng(0).permutation(300)[:200],
        np.arange(200) * 37,
    ],
)
def test_row_numbers_are_detected_when_repeated_sampled_or_strided(load_content, numbers):
    text = pd.DataFrame({"X": numbers, "x": np.arange(200) % 7, "y": numbers > 99}).to_csv(
        index=False
    )
    assert list(load_content(text).excluded_columns) == ["X"]


@pytest.mark.parametrize(
    ("header_text", "names"),
    [
        ("2019,2020,y\n", ["2019", "2020"]),
        ("Exported by,Bob\na,b,y\n", ["a", "b"]),
        ("Study,of,things\n\na,b,(y)\n", ["a", "b"]),
        ('"a, b",c,y\n', ["a, b", "c"]),
        ("", ["x1", "x2"]),
    ],
)
def test_header_is_detected_without_target_option(load_content, header_text, names):
    table = load_content(header_text + "0,1,NA\n5,2,b\n4,4,NA\n3,1,b\n9,9,Total\n").table
    assert ([c.name for c in table.columns], table.target.output_spec.classes, table.row_count) == (
        names,
        ("b", "NA"),
        4,
    )


def test_unlabeled_rows_are_dropped_and_counted(load_content):
    result = load_content(CSV_TEXT.replace("present\n", "?\n", 3) + "Total" + "," * 13 + "\n")
    assert (result.table.row_count, result.notes) == (267, ["dropped 4 rows with no label"])


def test_order_and_group_columns_are_not_inputs(load_content):
    table = load_content(
        "t,g,x,y\n2024-02-01,a,1,p\n2024-01-31 23:00,b,2,q\n2024-03-01,a,3,q\n",
        order="t",
        group="g",
    ).table
    assert extract_contents(table)[0] == [("x", None, [2, 1, 3])]
    assert table.groups.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("x,y\n", {}, "no rows"),
        ("x,y\n1,a\n2,a\n", {}, "only one class"),
        (CSV_TEXT, {"target": "clas"}, "did you mean `class`?"),
        (CSV_TEXT, {"ignore": ("nope",)}, "no column `nope`"),
        (CSV_TEXT, {"order": "sex"}, "not a number or a date"),
        (CSV_TEXT, {"encoding": "rot13"}, "unknown text encoding"),
        (
            CSV_TEXT.replace("\n64,", "\n\n \nold,", 1),
            {},
            r"row 4 \(line 7\): `old` in column `age` is not a number",
        ),
        (CSV_TEXT.replace("\n64,", "\ninf,", 1), {}, "infinite"),
        (CSV_TEXT.replace("\n64,", "\n64,1,", 1), {}, "line 5: expected 14 cells, got 15"),
        (CSV_TEXT.replace("\n64,", '\n"64,', 1), {}, "line 5"),
        ('x,y\n"1,234",a\n"2,500",b\n', {}, "ambiguous"),
        ("x;y\n1.234;a\n75.000;b\n", {}, "ambiguous"),
        ("x,x,y\n1,2,a\n2,1,b\n", {"target": "x"}, "2 columns named `x`"),
        ("x,y\n" + "".join(f"{i % 7},c{i}\n" for i in range(300)), {}, "limit of 200"),
        ("x," * 30_000 + "y\n" + "1," * 30_000 + "a\n", {}, "limit of 20,000"),
        ("x" * 2**22, {}, "line that exceeds the limit"),
        (bytes(range(256)) * 9, {}, "not text|not a text"),
        (b"PK\x03\x04 broken", {}, "as a workbook"),
        (b"PAR1 broken", {}, "cannot read"),
        (format_arff().replace("70, male", "70, other"), {}, "line 18: bad nominal value"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_file_is_rejected_with_specific_message(load_content, content, options, message):
    with pytest.raises(FuzzyflowError, match=message):
        load_content(content, **options)


def test_size_limit_applies_after_decompression(load_content, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 100_000)
    zip_buffer = io.BytesIO()
    with zipfile.ZipFile(zip_buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", "0" * 10**6)
    for name, content in {
        "a.csv.gz": gzip.compress(b"1,a\n" * 10**6),
        "a.xlsx": zip_buffer.getvalue(),
    }.items():
        with pytest.raises(FuzzyflowError, match="decompressed bytes"):
            load_content(content, name)


def test_encoding_is_detected_from_entire_file(load_content):
    text = "x,y\n" + "1,plain\n2,other\n" * 100_000 + "3,café\n"
    assert load_content(text.encode("cp1252")).table.target.output_spec.classes == (
        "café",
        "other",
        "plain",
    )


def test_reader_notes_are_included_in_load_result(load_content):
    (note,) = load_content(CSV_TEXT.encode("cp1252")).notes
    assert "`encoding`" in note


def test_columns_outside_keel_inputs_are_excluded(load_content):
    text = format_arff(keel=True).replace("@inputs age, ", "@inputs ")
    result = load_content(text)
    assert (len(result.table.columns), list(result.excluded_columns)) == (12, ["age"])
    assert len(load_content(text, numeric=("age",)).table.columns) == 13


def test_new_prints_runnable_program(command, program):
    FRAME.assign(**{'odd "name"': 1}).to_csv("my data.csv")
    text = command("new", "my data.csv", "--target", "CLASS").stdout
    assert '"(row names)",  # a saved row index' in text
    run = program(text.replace("report", "# report"), "--json")
    assert {row["pipeline"] for row in run.results} == {
        "readable",
        "logistic",
        "tree",
        "majority",
    }
    assert "excluded" not in run.stderr


@pytest.mark.parametrize(
    ("texts", "number_suffix", "is_categorical"),
    [
        (["1,2", "1,10", "1,3", "3"], "0.5", True),
        (["1,2", "1,2,4", "2", "3"], "5", True),
        (["1,5", "2,5", "2", "3"], "0,5", False),
        (["1,5", "2,5", "2", "3"], "5", False),
        (["1,5", "7,2", "2", "3"], "0.5", False),
    ],
)
def test_code_lists_are_not_parsed_as_decimals(load_content, texts, number_suffix, is_categorical):
    rows = [f'"{cell}","{i}{number_suffix}",{"ab"[i % 2]}\n' for i, cell in enumerate(texts, 1)]
    column = load_content("ticked,x,y\n" + "".join(rows)).table.get_column("ticked")
    assert column.categories == (tuple(sorted(texts)) if is_categorical else None)


def test_total_row_is_detected_from_any_column(load_content):
    text = "name,x,y\n" + "".join(f"{'pq'[i % 2]},{i % 5},{i % 3 % 2}\n" for i in range(30))
    assert load_content(text + "Total,60,10\n").table.target.output_spec.classes == ("0", "1")
    assert load_content(text + "mean,1,0\nmean,2,7\n").table.target.output_spec.classes == (
        "0",
        "1",
        "7",
    )


def test_repeated_workbook_header_is_skipped(load_content, tmp_path):
    header_row = pd.DataFrame([FRAME.columns], columns=FRAME.columns)
    pd.concat([FRAME[:99], header_row, FRAME[99:]]).to_excel(tmp_path / "a.xlsx", index=False)
    assert extract_contents(load_source(LoadOptions("a.xlsx"), tmp_path).table) == extract_contents(
        load_content(CSV_TEXT).table
    )
