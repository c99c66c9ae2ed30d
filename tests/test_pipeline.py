"""The interface between stages, and the derivation of their seeds."""

import inspect
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import get_args, get_type_hints

import numpy as np
import pytest
from helpers import fit_model, load_sample_table

from fuzzyflow.language.compiler import compile_chain
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.options.base import Chain, declare_option, make_identity_key
from fuzzyflow.options.baselines import MlpOptions
from fuzzyflow.options.registry import STAGES
from fuzzyflow.pipeline import BinEdges, Predictor, Variables, fit_chain
from fuzzyflow.traces import Trace

KIND_BY_TYPE = {
    NoneType: "table",
    BinEdges: "intervals",
    Variables: "variables",
    Variables.__value__: "variables",  # some stages write out the alias
    RuleBase: "model",
}


def get_union_members(annotation):
    return get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_entry_point_annotations_match_declared_kinds(stage):
    entry_point = resolve_name(stage.entry_point)
    hints = get_type_hints(entry_point)
    options_name, _, _, *input_names = inspect.signature(entry_point).parameters
    assert hints[options_name] is stage

    input_type = hints[input_names[0]] if input_names else NoneType
    if input_type is Predictor:
        input_kinds = {"model", "baseline"}
    else:
        input_kinds = {KIND_BY_TYPE[member] for member in get_union_members(input_type)}
    assert input_kinds == set(stage.input_kinds)

    output_type, trace_type = get_args(hints["return"])
    assert (
        output_type is Predictor or KIND_BY_TYPE.get(output_type, "baseline") == stage.output_kind
    )
    for member in get_union_members(trace_type):
        assert member in (None, NoneType) or issubclass(member, Trace)


@dataclass(frozen=True)
class ExtendedMlpOptions(MlpOptions):
    new_option: int = declare_option(3, help="an option that a later release might add")


def test_new_option_changes_seed_only_if_not_default():
    iris, (choose,) = load_sample_table("iris"), compile_chain("choose(mlp(epochs=2))").stages

    def predict_direct_and_nested(stage):
        chains = Chain((stage,)), Chain((replace(choose, among=(Chain((stage,)),)),))
        return [fit_chain(chain, iris, [0]).model.predict(iris) for chain in chains]

    expected = predict_direct_and_nested(MlpOptions(epochs=2))
    np.testing.assert_array_equal(predict_direct_and_nested(ExtendedMlpOptions(epochs=2)), expected)
    changed = predict_direct_and_nested(ExtendedMlpOptions(epochs=2, new_option=4))
    assert not np.allclose(changed, expected)


def test_seed_ignores_map_order_and_explicit_defaults():
    first_chain = compile_chain("quantiles(terms={a: 2, b: 4}) -> sugeno(length=3)")
    second_chain = compile_chain("quantiles(terms={b: 4, a: 2}) -> sugeno")
    assert make_identity_key(first_chain) == make_identity_key(second_chain)


@pytest.mark.parametrize(
    ("chain", "has_rules"), [("readable", True), ("tree", False), ("choose(readable)", True)]
)
def test_rule_bases_and_baselines_implement_predictor(chain, has_rules):
    iris = load_sample_table("iris")
    model = fit_model(chain, iris)
    assert (model.rule_base is not None) == has_rules
    predicted_labels = model.output_spec.apply_decision_rule(model.predict(iris))
    assert (predicted_labels == iris.target.values).mean() > 0.9
