import pytest

from fuzzyflow.errors import FuzzyflowError

ARFF_HEADER = r"""% a comment
@relation 'it''s' % another
@attribute 'dog\'s age' integer [0, 20] % in years
@attribute coat {Aa aa, 'it\'s, 5% grey', 10%}  % {not, these}
@attribute y{1,2}
@data
"""


@pytest.mark.parametrize(
    ("line", "expected_row", "weight"),
    [
        ("1.234,aa,2", [1.234, "aa", "2"], None),
        ("1.5 \t Aa 2", [1.5, "Aa", "2"], None),
        ("1, aa, 2% the vet's guess, {3}", [1, "aa", "2"], None),
        ("1,10%,2,", [1, "10%", "2"], None),
        (r"?,'it\'s, 5% grey',1", [None, "it's, 5% grey", "1"], None),
        (",<null>,1", [None, None, "1"], None),
        ("1,aa,2, {0.5} % light", [1, "aa", "2"], 0.5),
        ("{2 2}", [0, "Aa", "2"], None),
        ("{}", [0, "Aa", "1"], None),
        ("{0 4 1 aa},{3}", [4, "aa", "1"], 3),
    ],
)
def test_row_syntax_variants_are_parsed(
    read_table, line, expected_row, weight, find_numeric_columns
):
    raw_table = read_table(ARFF_HEADER + line + "\n7,aa,1\n")
    assert raw_table.column_names == ("dog's age", "coat", "y")
    assert [column[0].as_py() for column in raw_table.columns] == expected_row
    if weight is None:
        assert raw_table.sample_weight is None
    else:
        assert raw_table.sample_weight.tolist() == [weight, 1]
    assert (find_numeric_columns(raw_table), raw_table.declared_categorical) == (
        {"dog's age"},
        {"coat", "y"},
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,AA,2", "bad nominal value"),
        ("one,aa,2", "bad numerical value"),
        ("1,aa", "bad data format"),
        ("1,'aa,2", "bad layout"),
        ("{5 1}", "bad data format"),
        ("1,aa,2,{-1}", "the row weight"),
    ],
)
def test_invalid_row_error_reports_line_number(read_table, line, message):
    with pytest.raises(FuzzyflowError, match=f"line 9: {message}"):
        read_table(ARFF_HEADER + "7,aa,1\n\n" + line)


@pytest.mark.parametrize(
    ("date_format", "cell", "expected"),
    [
        ("", "2024-03-01T08:30:00", "2024-03-01 08:30:00"),
        ("dd/MM/yyyy", "01/03/2024", "2024-03-01"),
        ('"MMM d yyyy h:mm a"', "'Mar 1 2024 8:30 PM'", "2024-03-01 20:30:00"),
        ("HH:mm", "08:30", "08:30:00"),
    ],
)
def test_dates_are_parsed_by_declared_format(
    read_table, convert_to_dict, date_format, cell, expected
):
    raw_table = read_table(f"@relation r\n@attribute seen date {date_format}\n@data\n{cell}\n?\n")
    assert (convert_to_dict(raw_table), raw_table.declared_categorical) == (
        {"seen": [expected, None]},
        set(),
    )


@pytest.mark.parametrize(
    ("role_declarations", "inputs", "target"),
    [
        ("", None, None),
        ("@inputs A\n@outputs b", {"a"}, "b"),
        ("@output a", {"b", "c"}, "a"),
        ("@inputs b,c", {"b", "c"}, "a"),
    ],
)
def test_keel_roles_declare_inputs_and_target(read_table, role_declarations, inputs, target):
    attributes = "".join(f"@attribute {name} real\n" for name in "abc")
    raw_table = read_table(f"@relation r\n{attributes}{role_declarations}\n@data\n1,2,3\n")
    assert (raw_table.declared_inputs, raw_table.declared_target) == (inputs, target)
