"""Options without effect are rejected; those that cannot change a search keep its seed."""

from pathlib import Path

import pytest
from helpers import fit_model, load_sample_frame, load_sample_table

from fuzzyflow import FuzzyClassifier
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.language.compiler import compile_chain
from fuzzyflow.options.base import make_identity_key
from fuzzyflow.pipeline import fit_chain


def make_tune_chain(arguments, membership_arguments=""):
    return f"discretize -> membership({membership_arguments}) -> tune({arguments}) -> sugeno"


@pytest.mark.parametrize(
    ("argument", "enabling_argument"),
    [
        ("islands=8", "structure=islands"),
        ("islands=4", "structure=islands"),  # the default value
        ("topology=full", "structure=islands"),
        ("walk=10%", "structure=cellular"),
        ("bits=20", "representation=binary"),
        ("entrants=3", "selection=tournament"),
        ("points=3", "crossover=multi_point"),
        ("weight=0.2", "objectives=fixed"),
    ],
)
def test_genetic_option_requires_its_controlling_option(argument, enabling_argument):
    with pytest.raises(FuzzyflowError, match=f"has no effect.*`{enabling_argument}`"):
        compile_chain(make_tune_chain(argument))
    compile_chain(make_tune_chain(f"{argument}, {enabling_argument}"))


@pytest.mark.parametrize(
    ("chain", "expected_message"),
    [
        (make_tune_chain("structure=cellular, selection=rank"), "other than `cellular`"),
        (make_tune_chain("tail=0.01", "shape=triangle"), "Beta terms"),
        (make_tune_chain("symbols=true", "symbols=crisp"), "graded categories"),
        (make_tune_chain("", "symbols=crisp, grade=0.5"), "`symbols=graded`"),
        (make_tune_chain("structure=sweep(single, cellular), islands=8"), "`structure=islands`"),
        ("readable -> evolve(gap=20%)", "`replacement=steady_state`"),
        ("cluster(method=kmeans, fuzziness=3) -> membership -> sugeno", "`method=cmeans`"),
        ("discretize(terms={a: 4}, cuts={A: [1]}) -> membership -> sugeno", "which has `cuts`"),
        ("quantiles -> sugeno(method=grid, tolerance=1%)", "`method=greedy`"),
        ("readable(refine=false)", "`method=grid`"),
        ("readable(steps=0, pull=3)", "`steps` above 0"),
        ("readable -> decide(costs={a: 2}, folds=3)", "`recall` or `coverage`"),
        ("average(chi, tolerance=1)", "additive models"),
        ("average([chi(terms=sweep(2, 3, 4))], models=2)", "only 2 of the 3 chains"),
        ("choose(accurate(rules=5), tree)", r"readable\(rules=5\)"),
        ("average([boost, boost(class_weight=balanced)])", "the same in every chain"),
        ("choose(tree, forest, metric=set_size)", "requires a chain with `decide"),
        ("accurate(conditions=9)", "merges several models"),
    ],
)
def test_option_without_effect_is_an_error(chain, expected_message):
    with pytest.raises(FuzzyflowError, match=expected_message):
        compile_chain(chain)


@pytest.mark.parametrize(
    ("chain", "expected_chains"),
    [
        (
            make_tune_chain("structure=sweep(single, islands), islands=sweep(2, 8)"),
            [
                make_tune_chain(text)
                for text in ("", "structure=islands, islands=2", "structure=islands, islands=8")
            ],
        ),
        (
            make_tune_chain("tail=0.01", "shape=sweep(beta, triangle)"),
            [make_tune_chain("tail=0.01"), make_tune_chain("", "shape=triangle")],
        ),
        (
            "hong -> sugeno(method=sweep(greedy, grid), rules=5)",
            ["hong -> sugeno(rules=5)", "hong -> sugeno(method=grid)"],
        ),
    ],
)
def test_sweep_omits_an_option_where_it_has_no_effect(chain, expected_chains):
    (stage,) = compile_chain(f"choose({chain})").stages
    assert stage.among == tuple(map(compile_chain, expected_chains))


def test_stage_reference_states_preconditions(command):
    assert "only with `structure=islands`" in command("stages", "tune").stdout


def test_pick_and_workers_search_the_same_front():
    table = load_sample_table("iris")
    fronts = []
    for arguments in ("", "pick=ratio", "structure=workers", "mutation=local"):
        chain = compile_chain(
            make_tune_chain(f"generations=2, population=8, {arguments}") + "(method=grid)"
        )
        fronts.append([run.front for run in fit_chain(chain, table, [0]).traces[0].runs])
    assert all(front == fronts[0] for front in fronts)


def test_comment_in_a_loaded_model_changes_the_cache_key_but_not_the_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chains = []
    for comment in ("", "# reviewed\n\n"):
        Path("m.ff").write_text(f'{comment}format 2 model(classes=["a", "b"]) otherwise a +1')
        chains.append(compile_chain('average(load_model("m.ff") -> sugeno)'))
    assert len({make_identity_key(chain, for_seed=True) for chain in chains}) == 1
    assert len({make_identity_key(chain) for chain in chains}) == 2


@pytest.mark.parametrize(
    ("chain", "expected_message"),
    [
        ("quantiles(terms={agee: 5}) -> sugeno", "no input column `agee`"),
        ("average(discretize -> membership(shape={agee: pi}) -> sugeno, inputs=20%)", "`agee`"),
        ("quantiles(terms={age: 3, AGE: 5}) -> sugeno", "the column `age` twice"),
        ("quantiles(terms={thal: 5}) -> sugeno", "`thal` is categorical"),
        ("discretize -> membership(symbols={age: crisp}) -> sugeno", "`age` is numeric"),
    ],
)
def test_column_option_is_checked_by_the_command_and_the_estimator(
    program, chain, expected_message
):
    assert expected_message in program(f'train {chain} on sample("heart")').stderr
    with pytest.raises(FuzzyflowError, match=expected_message):
        FuzzyClassifier(chain).fit(*load_sample_frame("heart"))


def test_estimator_resolves_columns_in_a_list_of_missing_markers():
    with pytest.raises(FuzzyflowError, match="no column `agee`"):
        FuzzyClassifier("tree", missing=["?", {"agee": [0]}]).fit(*load_sample_frame("heart"))


def test_column_options_apply_to_the_members_that_sample_the_column():
    member = (
        "discretize(cuts={AGE: [50]}) -> membership -> "
        "sugeno(rules=2, positive=present, monotone={Oldpeak: increasing})"
    )
    model = fit_model(f"average({member}, models=4, inputs=30%)", load_sample_table("heart"))
    assert model.output_spec.monotonic_constraints == (("oldpeak", 1),)


def test_preset_argument_that_a_long_table_leaves_unused_is_reported(program):
    chain = "accurate(long=100, models=2, rounds=3)"
    assert program(f'train {chain} on sample("iris")').stderr.count("has no effect") == 1
    with pytest.warns(UserWarning, match="`models` has no effect"):
        FuzzyClassifier(chain).fit(*load_sample_frame("iris"))


@pytest.mark.parametrize(
    ("stages", "max_rule_count"),
    [
        ("sugeno(rules=3)", 3),
        ("sugeno(rules=2, thresholds=true) -> polish", 2),
        ("sugeno(conditions=3)", 3),
        ("sugeno(conditions=2)", 2),
        ("sugeno(rules=5) -> evolve(conditions=3, generations=1, population=4)", 3),
        ("sugeno(rules=5) -> evolve(conditions=2, generations=1, population=4)", 2),
        ("sugeno(rules=1)", None),
    ],
)
def test_size_limits_count_locked_rules(tmp_path, monkeypatch, stages, max_rule_count):
    monkeypatch.chdir(tmp_path)
    Path("m.ff").write_text(
        'format 2 model(classes=["absent", "present"])\n'
        "locked if age is over 60 then present +0.5\n"
        "locked if vessels is over 1 then present +0.5\n"
        "if oldpeak is over 1 then present +1\n"
        "otherwise absent +1"
    )
    chain, table = f'load_model("m.ff") -> {stages}', load_sample_table("heart")
    if max_rule_count is None:
        with pytest.raises(FuzzyflowError, match="2 locked rules"):
            fit_model(chain, table)
    else:
        rules = fit_model(chain, table).rules
        assert (len(rules), sum(rule.locked for rule in rules)) == (max_rule_count, 2)


@pytest.mark.parametrize("learner", ["readable", "accurate", "logistic"])
def test_class_weight_that_recall_replaces_is_rejected(learner):
    with pytest.raises(FuzzyflowError, match="`class_weight` has no effect"):
        compile_chain(f"{learner}(class_weight=balanced) -> decide(recall=80%)")


def test_class_weight_that_costs_replace_is_reported():
    estimator = FuzzyClassifier("logistic(class_weight=balanced) -> decide(costs={1: 2})")
    with pytest.warns(UserWarning, match="`class_weight` has no effect"):
        estimator.fit([[0], [1], [2], [3]] * 5, [0, 0, 1, 1] * 5)
