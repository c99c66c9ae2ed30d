"""Parsing, checking and compiling programs."""

import random
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.language.compiler import compile_chain, compile_program
from fuzzyflow.language.formatter import format_chain
from fuzzyflow.language.syntax import SourceText

HEART_DEFINITION = 'data heart = sample("heart")\n'
TUNE_PREFIX = "pipeline a = discretize -> membership -> "


def compile_text(text):
    return compile_program(SourceText("study.ff", text))


def get_error_text(text):
    with pytest.raises(FuzzyflowError) as error_info:
        compile_text(text)
    return str(error_info.value)


def test_error_shows_location_excerpt_and_help():
    assert get_error_text("\n\n\npipeline a = discretize(terms=3) -> sugeno") == (
        "`sugeno` requires variables, but `discretize` produces intervals\n"
        "  --> study.ff:4:37\n"
        "   |\n"
        " 4 | pipeline a = discretize(terms=3) -> sugeno\n"
        "   |                                     ^^^^^^\n"
        "   = help: insert `membership` between them"
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("pipeline a = discretise", "did you mean `discretize`?"),
        ("pipeline a = discretize(term=3)", "did you mean `terms`?"),
        ("pipeline a = discretize(method=entrpy)", "did you mean `entropy`?"),
        ('pipeline a = discretize(terms="3")', "`terms` must be an integer"),
        ("pipeline a = discretize(terms=2.5)", "must be an integer, got 2.5"),
        ("pipeline a = discretize(terms=1)", "from 2 to 50, got 1"),
        ("pipeline a = discretize(terms=1e999)", "too large"),
        ("pipeline a = discretize(3)", "requires an option name"),
        ("pipeline a = discretize(terms=2, terms=3)", "duplicate option `terms`"),
        ("pipeline a = discretize(cuts={x: [2, 1]})", "ascending"),
        (TUNE_PREFIX + "tune(overlap=25)", "did you mean `25%`?"),
        (TUNE_PREFIX + "tune(population=1e6)", "from 4 to 10000"),
        (TUNE_PREFIX + "tune(mutation=bit_flip)", "incompatible with `representation=real`"),
        ("pipeline a = discretize -> membership(shape={x: pi}) -> tune", "not support `shape=pi`"),
        ("pipeline a = hong -> tune", "`hong` does not produce"),
        ("pipeline a = polish", "a chain starts from a table"),
        ("pipeline a = mlp -> nfhb", "`mlp` produces a baseline"),
        ("pipeline a = average(mlp)", "each produce a fuzzy model"),
        (
            "pipeline a = nfhb(consequent=linear) -> polish -> evolve",
            "requires constant consequents",
        ),
        (
            "pipeline a = readable(monotone={x: increasing}) -> nfhb",
            "`nfhb` does not support monotonic constraints, but `monotone` is set for `x`",
        ),
        ("pipeline a = average", "requires `of`"),
        ("pipeline a = readable(rule=3)", "did you mean `rules`?"),
        ("pipeline a = mlp\npipeline a = rbf", "the first is on line 1"),
        ("pipeline majority = rbf", "a reserved stage name"),
        ("pipeline a = b\npipeline b = choose(a, mlp)", "a -> b -> a"),
        ("seed 1 seed 2", "duplicate `seed` statement"),
        ("seed -1", "`seed` must be an integer"),
        ("pipelin a = mlp", "did you mean `pipeline`?"),
        ("pipeline a = mlp(hidden=3", "`(` is never closed"),
        ("pipeline a =", "unexpected end of input"),
        ("data d = load(“a.csv”)", "curly quote"),
        ('data d = load("a.csv”)', "curly quote"),
        ('data d = sample("hart")', "did you mean `heart`?"),
        (HEART_DEFINITION + "compare hong on heart", "add `-> sugeno`"),
        (HEART_DEFINITION + "compare mlp on hart", "did you mean `heart`?"),
        (HEART_DEFINITION + "compare mlp, mlp on heart", "listed twice"),
        (HEART_DEFINITION + "compare elman on heart", 'add `order="<column>"`'),
        (
            HEART_DEFINITION + "compare mlp on heart { split kfold split holdout }",
            "duplicate `split` clause",
        ),
        (HEART_DEFINITION + 'compare mlp on heart { save "m.ff" }', "has no `save` clause"),
        (HEART_DEFINITION + 'compare mlp on heart { report "r.docx" }', "must end in one of"),
        (HEART_DEFINITION + 'train mlp on heart { save "m.ff" }', "no rules to save"),
        (HEART_DEFINITION + "train mlp(hidden=sweep(2, 3)) on heart", "choose"),
        ("pipeline a = mlp(hidden=" + "[" * 5000, "nesting exceeds the limit"),
        (
            "pipeline a = mlp("
            + ", ".join(
                f"{option_name}=sweep(1,2,3,4,5,6,7,8,9)"
                for option_name in ("hidden", "epochs", "decay")
            )
            + ")",
            "limit of 500",
        ),
        (
            "pipeline p0 = mlp\n"
            + "".join(f"pipeline p{i + 1} = choose(p{i}, p{i})\n" for i in range(60)),
            "limit of 500",
        ),
        ("".join(f"pipeline p{i} = p{i + 1}\n" for i in range(2000)), "limit of 20"),
        ("#" * 2**21, "exceeds the limit"),
    ],
    ids=lambda value: value[:50],
)
def test_invalid_program_reports_specific_error(text, expected_message):
    assert expected_message in get_error_text(text)


def test_all_errors_are_reported_in_one_pass():
    text = """data d = load("none.csv", targt="y")
    pipeline a = discretize(terms=0, method=x) -> sugeno
    compare b on d { test wilcox }"""
    assert get_error_text(text).count("-->") == 6


def test_sweeps_expand_to_one_named_pipeline_per_combination():
    plan = compile_text(
        HEART_DEFINITION
        + "pipeline p = quantiles(terms=sweep(3, 5)) -> sugeno(method=sweep(greedy, grid))\n"
        "compare p on heart"
    )
    assert [pipeline.name for pipeline in plan.actions[0].pipelines] == [
        f"p[terms={term_count}, method={method}]"
        for term_count in (3, 5)
        for method in ("greedy", "grid")
    ]
    assert len(compile_chain("choose(mlp(hidden=sweep(2, 4)), rbf)").stages[0].among) == 3


@pytest.mark.parametrize(
    "text",
    [
        "accurate(length=2)",
        'discretize(cuts={"a b": [1, 2.5]}) -> membership -> tune(overlap=12.5%) -> sugeno',
    ],
)
def test_formatted_chain_round_trips(text):
    assert compile_chain(format_chain(compile_chain(text))) == compile_chain(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_program_accepts_windows_encodings_line_endings_and_paths(command, encoding):
    Path("new").mkdir()
    Path("new/tablé.csv").write_text("x,été\n1,a\n2,b\n1,a\n2,b\n", encoding="utf-8")
    text = 'data données = load("new\\tablé.csv", target="Été")\r\ntrain majority on données\r\n'
    Path("a.ff").write_bytes(text.encode(encoding))
    assert "4 rows of données" in command("run", "a.ff").stdout


def test_mutated_programs_raise_only_user_errors():
    rng = random.Random(0)
    corpus = [path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("pipelines/*.ff"))]
    located_error_count = 0
    for _ in range(400):
        text = rng.choice(corpus)
        insert_index, copy_index = rng.randrange(len(text)), rng.randrange(len(text))
        copied_text = text[copy_index : copy_index + rng.randrange(12)]
        resume_index = insert_index + rng.randrange(12)
        try:
            compile_text(text[:insert_index] + copied_text + text[resume_index:])
        except FuzzyflowError as error:
            located_error_count += "-->" in str(error)
    assert located_error_count > 150


def test_pipeline_name_shadows_stage_except_in_presets(program):
    text = 'data d = sample("iris") pipeline boost = tree '
    text += "train boost on d train accurate(models=2) on d"
    pipeline_result, preset_result = program(text, "--json").json["models"]
    assert not pipeline_result["model"]
    assert "if " in preset_result["model"]


@pytest.mark.parametrize(
    "arguments",
    [["check", ROOT / "pipelines/mackey_glass.ff"], ["stages"], ["--help"]],
    ids=lambda arguments: arguments[0],
)
def test_command_imports_no_numeric_library(arguments):
    script = """
import sys
from fuzzyflow.cli.app import main

try:
    main()
finally:
    print(sorted({"numpy", "pandas", "pyarrow"} & sys.modules.keys()))
"""
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert output.splitlines()[-1] == "[]"
