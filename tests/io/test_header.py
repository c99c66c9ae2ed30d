import pytest

from fuzzyflow.errors import FuzzyflowError

NUMERIC_ROWS = "".join(f"{60 + i},{150 + i}.5,{'ab'[i % 2]}\n" for i in range(30))
CATEGORICAL_ROWS = "".join(f"{'pq'[i % 2]},{'uvw'[i % 3]},{'ab'[i % 2]}\n" for i in range(30))


@pytest.mark.parametrize(
    "extra_header_rows",
    [
        "kg,cm,\n",
        "[kg],m^2,-\n",
        ",%,\n",
        "number,number,text\n",
        'Your weight?,Your height?,Which?\n{"id":1},{"id":2},{"id":3}\n'.replace('"', ""),
    ],
)
def test_text_rows_below_column_names_are_part_of_header(read_table, extra_header_rows):
    header_text = "w,h,y\n" + extra_header_rows
    for text in (header_text + NUMERIC_ROWS, "A title\n\n" + header_text + NUMERIC_ROWS):
        raw_table = read_table(text)
        assert (raw_table.column_names, len(raw_table.row_numbers)) == (("w", "h", "y"), 30)
        assert "header=1" in raw_table.notes[0]
    assert len(read_table((header_text + NUMERIC_ROWS) * 2).row_numbers) == 60
    assert len(
        read_table(header_text + NUMERIC_ROWS, header=1).row_numbers
    ) == 30 + extra_header_rows.count("\n")


@pytest.mark.parametrize(
    "first_row", ["NULL,n/a,b\n", "?,,a\n", "heavy,170,a\n", "$5,12%,c\n", "none yet,none yet,\n"]
)
def test_atypical_first_row_is_read_as_data(read_table, first_row):
    raw_table = read_table("w,h,y\n" + first_row + NUMERIC_ROWS, missing=("None yet",))
    assert (len(raw_table.row_numbers), raw_table.notes) == (31, ())


def test_ambiguous_row_requires_header_option(read_table):
    text = "pet,car,y\nAnswer,Answer,Answer\n" + CATEGORICAL_ROWS
    with pytest.raises(FuzzyflowError, match=r"line 2: `Answer(.|\n)*`header=2`.*`header=1`"):
        read_table(text)
    assert [len(read_table(text, header=n).row_numbers) for n in (1, 2)] == [31, 30]


@pytest.mark.parametrize(
    ("header_text", "names"),
    [
        ("Dose,,y\nam,pm,\n", ("Dose am", "Dose pm", "y")),
        ("Dose,Dose,y\nam,pm,\n", ("Dose am", "Dose pm", "y")),
        ("Dose,,\nam,pm,y\n", ("am", "pm", "y")),
        ("A title\n\nw,h,y\n1,2,a\n", ("w", "h", "y")),
    ],
)
def test_two_header_rows_merge_into_one_name_per_column(read_table, header_text, names):
    for expected_columns in ((), ["y"], names):
        raw_table = read_table(header_text + NUMERIC_ROWS, expected_columns, header=2)
        assert (raw_table.column_names, len(raw_table.row_numbers), raw_table.notes) == (
            names,
            30,
            (),
        )


def test_header_option_overrides_detection(read_table):
    assert read_table(NUMERIC_ROWS, header=1).column_names == ("60", "150.5", "a")
    headerless = read_table("m,n,o\n" + CATEGORICAL_ROWS, header=0)
    assert (headerless.column_names, len(headerless.row_numbers)) == (("x1", "x2", "x3"), 31)
    assert len(read_table("A title\n\nm,n,o\n" + CATEGORICAL_ROWS, header=3).row_numbers) == 30
    renamed = read_table("m,n,o\n" + CATEGORICAL_ROWS, header=1, names=("i", "j", "k"))
    assert (renamed.column_names, len(renamed.row_numbers)) == (("i", "j", "k"), 30)


def test_duplicate_column_names_are_numbered(read_table):
    raw_table = read_table("x,x (1),x,y\n1,2,3,a\n")
    assert raw_table.column_names == ("x (2)", "x (1)", "x (3)", "y")
    assert "`x (2)`, `x (3)`" in raw_table.notes[0]
    with pytest.raises(FuzzyflowError, match="columns named `x`"):
        raw_table.find_column_index("x")


def test_predict_accepts_training_file_with_duplicate_column_names(program, command, tmp_path):
    rows = "".join(f"{i % 7},{i % 10},{'ab'[i % 10 > 4]}\n" for i in range(60))
    (tmp_path / "a.csv").write_text("x,x,y\n1,1,b\n" + rows)
    assert program('train readable on load("a.csv", header=2) { save "m.ff" }').exit_code == 0
    lines = command("predict", "m.ff", "a.csv", "--header", "2").stdout.splitlines()
    assert [line[0] for line in lines[1:]] == [row[-1] for row in rows.splitlines()]
