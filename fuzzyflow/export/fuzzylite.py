"""Export of a model as FLL for fuzzylite, and as FIS for MATLAB, Octave and fuzzylite."""

from collections.abc import Iterable

from fuzzyflow.data.output_spec import (
    UNBOUNDED,
    Bounds,
    ClassificationOutput,
    OutputSpec,
    RegressionOutput,
)
from fuzzyflow.errors import FuzzyflowError, escape_control_characters
from fuzzyflow.export.sugeno_system import (
    INFINITY,
    UNBOUNDED_RANGE,
    SugenoSystem,
    SystemInput,
    build_sugeno_system,
)
from fuzzyflow.language.syntax import format_number_literal, quote_string
from fuzzyflow.model.rule_base import RuleBase

_FLL_SHAPES = {
    "trapezoid": "Trapezoid",
    "pi": "PiShape",
    "s": "SShape",
    "z": "ZShape",
    "beta": "Bell",
    "gaussian": "Gaussian",
    "sigmoid": "Sigmoid",
    "sigmoids": "SigmoidProduct",
    "listed": "Discrete",
}
_FIS_SHAPES = {
    "trapezoid": "trapmf",
    "pi": "pimf",
    "s": "smf",
    "z": "zmf",
    "beta": "gbellmf",
    "gaussian": "gaussmf",
    "sigmoid": "sigmf",
    "sigmoids": "psigmf",
}
# The parameter order of each format, by shape. Index -1 is the exponent of a bell curve, 1.
_FLL_PARAMETER_ORDERS = {"beta": (0, 1, -1), "sigmoids": (0, 1, 3, 2)}
_FIS_PARAMETER_ORDERS = {
    "beta": (1, -1, 0),
    "gaussian": (1, 0),
    "sigmoid": (1, 0),
    "sigmoids": (1, 0, 3, 2),
}
_FUZZYLITE_WARNING = (
    "fuzzylite ignores firing strengths below 1e-6, which this model needs: to run it there, "
    "export with --fuzzylite."
)


def export_fll(model: RuleBase) -> str:
    """Return `model` in the FuzzyLite Language, with comments on how to prepare its inputs."""
    system = build_sugeno_system(model, use_large_weights=True)
    lines = [*(f"# {line}" for line in _describe_usage(model, system)), "Engine: fuzzyflow"]
    for system_input in system.inputs:
        parameters = _format_parameters(system_input, _FLL_PARAMETER_ORDERS)
        lines += [
            f"InputVariable: {system_input.name}",
            "  enabled: true",
            f"  range: {_format_numbers(system_input.clip_range)}",
            "  lock-range: true",
            f"  term: {system_input.term_name} {_FLL_SHAPES[system_input.shape]} {parameters}",
        ]
    defuzzifier = "WeightedSum" if model.aggregation == "sum" else "WeightedAverage"
    bounds = _get_bounds(model)
    output_range = max(bounds.minimum, -INFINITY), min(bounds.maximum, INFINITY)
    for output_index, output_name in enumerate(system.output_names):
        lines += [
            f"OutputVariable: {output_name}",
            "  enabled: true",
            f"  range: {_format_numbers(output_range)}",
            f"  lock-range: {'true' if bounds.finite_ends else 'false'}",
            "  aggregation: none",
            f"  defuzzifier: {defuzzifier} TakagiSugeno",
            "  default: nan",
            "  lock-previous: false",
        ]
        for rule_number, rule in enumerate(system.rules, 1):
            consequent = rule.consequents[output_index]
            term_type = "Linear" if len(consequent) > 1 else "Constant"
            lines.append(f"  term: rule_{rule_number} {term_type} {_format_numbers(consequent)}")
    conjunction = "AlgebraicProduct" if model.conjunction == "product" else "Minimum"
    lines += [
        "RuleBlock: rules",
        "  enabled: true",
        f"  conjunction: {conjunction}",
        "  disjunction: none",
        "  implication: none",
        "  activation: General",
    ]
    for rule_number, rule in enumerate(system.rules, 1):
        antecedent = " and ".join(
            f"{system.inputs[i].name} {'is not' if is_negated else 'is'} "
            f"{system.inputs[i].term_name}"
            for i, is_negated in rule.antecedent
        )
        conclusions = " and ".join(f"{name} is rule_{rule_number}" for name in system.output_names)
        weight = "" if rule.weight == 1 else f" with {format_number_literal(rule.weight)}"
        lines.append(f"  rule: if {antecedent} then {conclusions}{weight}")
    return "\n".join(lines) + "\n"


def export_fis(model: RuleBase, fuzzylite: bool = False) -> str:
    """Return `model` in MATLAB's FIS format, with comments on how to prepare its inputs.

    Set `fuzzylite` to use rule weights above 1, which fuzzylite needs for a weighted average but
    MATLAB and Octave reject.
    """
    system = build_sugeno_system(model, use_large_weights=fuzzylite)
    inputs, output_names, rules = system
    comments = _describe_usage(model, system)
    comments[1:1] = (f"{note}." for note in describe_fis_clipping(model))
    if model.aggregation == "average" and not fuzzylite:
        comments.append(_FUZZYLITE_WARNING)
    lines = [
        *(f"% {comment}" for comment in comments),
        "[System]",
        "Name='fuzzyflow'",
        "Type='sugeno'",
        "Version=2.0",
        f"NumInputs={len(inputs)}",
        f"NumOutputs={len(output_names)}",
        f"NumRules={len(rules)}",
        f"AndMethod='{'prod' if model.conjunction == 'product' else 'min'}'",
        "OrMethod='max'",
        "ImpMethod='prod'",
        "AggMethod='sum'",
        f"DefuzzMethod='{'wtsum' if model.aggregation == 'sum' else 'wtaver'}'",
    ]
    range_line = f"Range=[{_format_numbers(UNBOUNDED_RANGE)}]"
    for input_number, system_input in enumerate(inputs, 1):
        if system_input.shape not in _FIS_SHAPES:
            raise FuzzyflowError(
                f"FIS cannot express the `listed` term of `{system_input.column_name}`",
                "export it to `fll`, `sql` or `python`",
            )
        parameters = _format_parameters(system_input, _FIS_PARAMETER_ORDERS)
        lines += [
            "",
            f"[Input{input_number}]",
            f"Name='{system_input.name}'",
            range_line,
            "NumMFs=1",
            f"MF1='{system_input.term_name}':'{_FIS_SHAPES[system_input.shape]}',[{parameters}]",
        ]
    for output_index, output_name in enumerate(output_names):
        lines += [
            "",
            f"[Output{output_index + 1}]",
            f"Name='{output_name}'",
            range_line,
            f"NumMFs={len(rules)}",
        ]
        for rule_number, rule in enumerate(rules, 1):
            consequent = rule.consequents[output_index]
            term_type = "linear" if len(consequent) > 1 else "constant"
            parameters = _format_numbers(consequent)
            lines.append(f"MF{rule_number}='rule_{rule_number}':'{term_type}',[{parameters}]")
    lines += ["", "[Rules]"]
    for rule_number, rule in enumerate(rules, 1):
        signs = {index: "-1" if is_negated else "1" for index, is_negated in rule.antecedent}
        antecedent = " ".join(signs.get(index, "0") for index in range(len(inputs)))
        conclusions = " ".join([str(rule_number)] * len(output_names))
        lines.append(f"{antecedent}, {conclusions} ({format_number_literal(rule.weight)}) : 1")
    return "\n".join(lines) + "\n"


def _get_bounds(model: RuleBase) -> Bounds:
    output_spec = model.output_spec
    return output_spec.bounds if isinstance(output_spec, RegressionOutput) else UNBOUNDED


def describe_fis_clipping(model: RuleBase) -> list[str]:
    """Return the step that the caller of a FIS file must apply, if `model` has bounds."""
    if not (limits := _describe_bounds(model)):
        return []
    return [f"FIS cannot clip its output: clip it to {limits} to get the model's prediction"]


def _describe_bounds(model: RuleBase) -> str:
    ends = _get_bounds(model).finite_ends
    return " and ".join(f"a {name} of {format_number_literal(end)}" for name, end in ends.items())


def _describe_usage(model: RuleBase, system: SugenoSystem) -> list[str]:
    """Return the header comments: how to derive each input, and how to interpret the outputs."""
    output_spec = model.output_spec
    if isinstance(output_spec, ClassificationOutput):  # the formats compute only raw predictions
        lines = _describe_class_decision(output_spec, uses_softmax=model.aggregation == "sum")
    else:
        lines = _describe_regression_output(output_spec, _describe_bounds(model))
    lines.append(f"Derive each input from its column. {_describe_case_rules(model)}")
    lines += (f"input {item.name} is {_describe_derivation(item)}" for item in system.inputs)
    lines += (
        f"output {identifier} is the score of {quote_string(name)}"
        for identifier, name in zip(system.output_names, output_spec.output_names, strict=True)
    )
    return [escape_control_characters(line) for line in lines]


def _describe_regression_output(output_spec: OutputSpec, bounds_text: str) -> list[str]:
    clipping = f", clipped to {bounds_text}," if bounds_text else ""
    lines = [f"A fuzzyflow model. Its output{clipping} is the prediction."]
    if (margin := output_spec.decision_rule.margin) is not None:
        center = "that prediction" if bounds_text else "the output"
        interval = f"{center} +- {format_number_literal(margin)}{clipping.removesuffix(',')}"
        lines.append(f"The prediction interval is {interval}.")
    if margin_scale := output_spec.decision_rule.margin_scale:
        lines.append(
            "Multiply that margin by a factor, which is linear in the output between these points "
            "and constant beyond them:"
        )
        lines += (
            f"  {format_number_literal(factor)} at {format_number_literal(prediction)}"
            for prediction, factor in margin_scale
        )
    for scale in output_spec.decision_rule.column_scales:
        interpolation = (
            "linear between these values and constant beyond them"
            if scale.knots
            else "1 for an unlisted value"
        )
        lines.append(
            f"Multiply the margin by a factor for {quote_string(scale.column_name)}, "
            f"which is {interpolation}:"
        )
        points = [
            *((f"at {format_number_literal(value)}", factor) for value, factor in scale.knots),
            *((f"for {quote_string(name)}", factor) for name, factor in scale.categories),
            ("if missing", scale.missing_factor),
        ]
        lines += (f"  {format_number_literal(factor)} {text}" for text, factor in points)
    return lines


def _describe_class_decision(output_spec: ClassificationOutput, uses_softmax: bool) -> list[str]:
    """Describe how to convert the outputs to probabilities, and those to a predicted class."""
    decision_rule = output_spec.decision_rule
    numerator = "exp(score)" if uses_softmax else "max(score, 0)"
    lines = [
        "A fuzzyflow model. Each output is the score of a class.",
        f"The probability of a class is {numerator}, normalized to sum to 1 over the classes.",
    ]
    if decision_rule.cutoff is not None:
        lines.append(
            f"Predict {quote_string(output_spec.positive or '')} if its probability is at least "
            f"{format_number_literal(decision_rule.cutoff)}, and otherwise the other class."
        )
    elif output_spec.cost_multipliers:
        multipliers = ", ".join(
            f"{format_number_literal(value)} for {quote_string(label)}"
            for label, value in zip(output_spec.classes, output_spec.cost_multipliers, strict=True)
        )
        lines.append(
            f"Predict the class that maximizes probability times cost multiplier: {multipliers}."
        )
    else:
        lines.append("Predict the class with the largest score.")
    if decision_rule.set_cutoff is not None:
        cutoff = format_number_literal(decision_rule.set_cutoff)
        lines.append(
            f"The prediction set contains each class whose probability is at least {cutoff}."
        )
    return lines


def _describe_case_rules(model: RuleBase) -> str:
    """State in which columns the letter case of a category matters."""
    columns = model.input_schema.columns
    names = ", ".join(quote_string(name) for name in columns if columns[name].case == "keep")
    if not names:
        return "Categories match case-insensitively."
    return f"Categories are case-sensitive in {names}, and in no other column."


def _describe_derivation(system_input: SystemInput) -> str:
    """Describe how to compute `system_input` from its column. The first matching clause applies."""
    if system_input.column_name is None:
        return "always 1"
    substitute = format_number_literal(system_input.missing_substitute)
    clauses = [
        f"{format_number_literal(value)} if {quote_string(category)}"
        for category, value in system_input.category_values.items()
    ]
    clauses += (
        f"{substitute} if exactly {format_number_literal(code)}"
        for code in system_input.special_codes
    )
    if system_input.predicate:
        clauses.append(f"1 if {system_input.predicate}")
    clauses.append(f"{substitute} if missing")
    bounds = [
        f"{relation} {format_number_literal(bound)}"
        for relation, bound in zip(("at least", "at most"), system_input.clip_range, strict=True)
        if abs(bound) < INFINITY
    ]
    if system_input.default_value is not None:
        default = format_number_literal(system_input.default_value)
    else:
        default = f"its value, clipped to {' and '.join(bounds)}" if bounds else "its value"
    return f"from {quote_string(system_input.column_name)}: {', '.join(clauses)}, else {default}"


def _format_parameters(system_input: SystemInput, orders: dict[str, tuple[int, ...]]) -> str:
    """Format the term parameters of `system_input`, permuted by the entry of `orders` if any."""
    order = orders.get(system_input.shape, range(len(system_input.parameters)))
    return _format_numbers((*system_input.parameters, 1.0)[index] for index in order)


def _format_numbers(values: Iterable[float]) -> str:
    return " ".join(map(format_number_literal, values))
