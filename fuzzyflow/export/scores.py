"""The assignments that compute a row's raw predictions, decision and contributions.

They reproduce `model.inference`, `model.intervals`, `data.output_spec` and `inspection.shapley` as
source text. Each generator yields the assignments of one layer at a time; `export.layers` lists the
variable names.
"""

from collections.abc import Iterator, Sequence

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.output_spec import TIE_RATIO, ClassificationOutput, RegressionOutput
from fuzzyflow.export.expressions import (
    Assignments,
    ExpressionBuilder,
    flush_to_zero,
    format_float,
    multiply_degrees,
    split_into_batches,
)
from fuzzyflow.inspection.shapley import compute_quadrature
from fuzzyflow.model.products import Product, ProductExpansion, expand_products
from fuzzyflow.model.rules import Rule

# The variable name of each rule's firing strength, with the names of its degrees.
type _StrengthOperands = dict[str, list[str]]

_MIN_RELATIVE_AVERAGE = "1e-12"  # a smaller average, relative to the largest consequent, is 0
# Multiplying a product of 1e-170 by this many degrees of 1e-30 or more cannot underflow.
_FACTORS_PER_STEP = 4
_MIN_REFERENCE_DEGREE = 1e-16  # a smaller one is flushed to 0, as the degrees are


def generate_score_layers(builder: ExpressionBuilder) -> Iterator[Assignments]:
    """Generate the layers from the inputs to the raw predictions `score0`, `score1`, ..."""
    generate_layers = {
        "sum": _generate_sum_layers,
        "average": _generate_average_layers,
        "winner": _generate_winner_layers,
    }[builder.model.aggregation]
    return generate_layers(builder)


def _generate_sum_layers(builder: ExpressionBuilder) -> Iterator[Assignments]:
    """Add each rule's firing strength times its consequent to the intercept."""
    totals = _assign_initial_totals(builder, builder.model.intercept)
    yield totals
    for rules, degrees, strengths in _iterate_rule_batches(builder):
        yield {name: flush_to_zero(degree) for name, degree in degrees.items()}
        yield _assign_strengths(builder, strengths)
        totals = builder.assign_names("s", _add_consequents(builder, [*totals], rules, strengths))
        yield totals
    yield {f"score{k}": total for k, total in enumerate(totals)}


def _generate_average_layers(builder: ExpressionBuilder) -> Iterator[Assignments]:
    """Average the consequents, weighted by firing strength. If no rule fires, use the intercept."""
    model, format_conditional = builder.model, builder.dialect.format_conditional
    # The strengths are scaled to span the range of a double, so the consequents must be near 1.
    scale = builder.score_scale
    # One total for each output, and a last one for the firing strengths.
    totals = _assign_initial_totals(builder, [0.0] * (len(model.intercept) + 1))
    yield totals
    for rules, degrees, strengths in _iterate_rule_batches(builder):
        yield degrees
        if model.conjunction == "product":
            # Only the ratios of strengths matter, even tiny ones, so multiply in log space and
            # scale by exp(600).
            yield {f"l{d}": format_conditional([(f"{d} > 0", f"ln({d})")], "-1e4") for d in degrees}
            yield {
                f"l{name}": " + ".join(["6e2", *(f"l{d}" for d in operands)])
                for name, operands in strengths.items()
            }
            yield {
                name: format_conditional([(f"l{name} > -650", f"exp(l{name})")], "0e0")
                for name in strengths
            }
        else:
            yield _assign_strengths(builder, strengths)
        *numerators, denominator = totals
        new_numerators = _add_consequents(builder, numerators, rules, strengths, scale)
        totals = builder.assign_names("s", [*new_numerators, " + ".join([denominator, *strengths])])
        yield totals
    *numerators, denominator = totals
    scores = {}
    for k, numerator in enumerate(numerators):
        is_significant = f"abs({numerator}) > {denominator} * {_MIN_RELATIVE_AVERAGE}"
        branches = [
            (f"{denominator} <= 0", format_float(model.intercept[k])),
            (is_significant, f"{numerator} / {denominator} * {format_float(scale)}"),
        ]
        scores[f"score{k}"] = format_conditional(branches, "0e0")
    yield {"weight": denominator} | scores


def _generate_winner_layers(builder: ExpressionBuilder) -> Iterator[Assignments]:
    """Select the consequent of the rule with the largest strength times largest constant.

    Ties are common, so nothing is rounded: the arithmetic is exactly that of the model.
    """
    format_conditional = builder.dialect.format_conditional
    scores = _assign_initial_totals(builder, builder.model.intercept)
    yield scores
    best_value, best_index = "0e0", "-1"
    batch_start = 0
    for rules, degrees, strengths in _iterate_rule_batches(builder):
        yield degrees
        yield from _generate_exact_strength_layers(builder, list(degrees), strengths)
        # Each candidate is a pair of expressions: its value and its rule index.
        candidates = [(best_value, best_index)] + [
            (f"{strength} * {format_float(max(*rule.constants, 0))}", str(index))
            for index, (strength, rule) in enumerate(
                zip(strengths, rules, strict=True), batch_start
            )
        ]
        while len(candidates) > 1:  # a pairwise reduction, in which the earlier rule wins a tie
            pairs = list(zip(candidates[::2], candidates[1::2], strict=False))
            values = builder.assign_names(
                "v", (format_conditional([(f"{b} > {a}", b)], a) for (a, _), (b, _) in pairs)
            )
            indices = builder.assign_names(
                "w", (format_conditional([(f"{b} > {a}", j)], i) for (a, i), (b, j) in pairs)
            )
            yield values | indices
            candidates = [*zip(values, indices, strict=True), *candidates[2 * len(pairs) :]]
        best_value, best_index = candidates[0]
        selections = []
        for k, previous_score in enumerate(scores):
            consequents = (_format_consequent(builder, rule, k) or "0e0" for rule in rules)
            selections.append(
                builder.select_by_index(best_index, [previous_score, *consequents], batch_start - 1)
            )
        scores = builder.assign_names("s", selections)
        yield scores
        batch_start += len(rules)
    yield {"winner": best_index} | {f"score{k}": score for k, score in enumerate(scores)}


def _generate_exact_strength_layers(
    builder: ExpressionBuilder, degree_names: list[str], strengths: _StrengthOperands
) -> Iterator[Assignments]:
    """Compute firing strengths without rounding, truncating only what could underflow."""
    format_conditional = builder.dialect.format_conditional
    yield {f"n{d}": format_conditional([(f"{d} > 1e-30", d)], "0e0") for d in degree_names}
    pending = {name: [f"n{d}" for d in operands] for name, operands in strengths.items()}
    if builder.model.conjunction == "product":
        while unreduced_names := [name for name, operands in pending.items() if len(operands) > 1]:
            partial_products = {}
            for name in unreduced_names:
                factors = pending[name][: _FACTORS_PER_STEP + 1]
                product_name = builder.allocate_name("u")
                branch = (f"{factors[0]} > 1e-170", " * ".join(factors))
                partial_products[product_name] = format_conditional([branch], "0e0")
                pending[name] = [product_name, *pending[name][len(factors) :]]
            yield partial_products
    yield {
        name: builder.dialect.cast_to_double(strength)
        for name, strength in _assign_strengths(builder, pending).items()
    }


def _assign_initial_totals(builder: ExpressionBuilder, values: Sequence[float]) -> Assignments:
    literals = (builder.dialect.cast_to_double(format_float(value)) for value in values)
    return builder.assign_names("s", literals)


def _iterate_rule_batches(
    builder: ExpressionBuilder,
) -> Iterator[tuple[list[Rule], Assignments, _StrengthOperands]]:
    """Yield each batch's rules, the assignments of its degrees, and its strengths' operands."""
    for rules in split_into_batches(builder.model.rules, lambda rule: rule.conditions):
        degree_names, degrees = builder.assign_degrees(c for rule in rules for c in rule.conditions)
        strengths = {
            builder.allocate_name("r"): [degree_names[condition] for condition in rule.conditions]
            for rule in rules
        }
        yield rules, degrees, strengths


def _assign_strengths(builder: ExpressionBuilder, strengths: _StrengthOperands) -> Assignments:
    """Assign each firing strength the conjunction of its degrees: their product or minimum."""
    return {
        name: multiply_degrees(degrees)
        if builder.model.conjunction == "product" or len(degrees) < 2
        else builder.select_by_extremum(degrees, "<=", degrees)
        for name, degrees in strengths.items()
    }


def _add_consequents(
    builder: ExpressionBuilder,
    total_names: list[str],
    rules: list[Rule],
    strengths: _StrengthOperands,
    scale: float = 1.0,
) -> list[str]:
    """Return each output's total plus, for every rule, strength times consequent over `scale`."""
    sums = []
    for output_index, total_name in enumerate(total_names):
        addends = [
            f"{strength} * {consequent}"
            for strength, rule in zip(strengths, rules, strict=True)
            if (consequent := _format_consequent(builder, rule, output_index, scale))
        ]
        sums.append(" + ".join([total_name, *addends]))
    return sums


def _format_consequent(
    builder: ExpressionBuilder, rule: Rule, output_index: int, scale: float = 1.0
) -> str:
    """Format one output of the consequent of `rule`, divided by `scale`. Return "" if it is 0."""
    constant = rule.constants[output_index]
    constant_terms = [format_float(constant / scale)] if constant else []
    linear_terms = []
    for variable_index, coefficients in rule.slopes:
        if coefficient := coefficients[output_index]:
            slope_input = builder.format_slope_input(variable_index, coefficient / max(scale, 1))
            linear_terms.append(f"{format_float(coefficient / scale)} * {slope_input}")
    consequent = " + ".join(constant_terms + linear_terms)
    return f"({consequent})" if linear_terms else consequent


def generate_decision_layers(builder: ExpressionBuilder) -> Iterator[Assignments]:
    """Generate the layers from the raw predictions to `p0`, `p1`, ... and `decision`.

    For classification, they also assign `class_index`, the index of the predicted class.
    """
    output_spec = builder.model.output_spec
    decision_rule = output_spec.decision_rule
    if isinstance(output_spec, ClassificationOutput):
        yield from _generate_probability_layers(builder)
        yield {"class_index": _format_class_index(builder, output_spec)}
        labels = list(map(builder.dialect.format_string, output_spec.classes))
        yield {"decision": builder.select_by_index("class_index", labels)}
        if (set_cutoff := decision_rule.set_cutoff) is not None:
            yield {"prediction_set": _format_prediction_set(builder, output_spec, set_cutoff)}
    else:
        yield dict.fromkeys(("p0", "decision"), _format_clipped_value(builder, "score0"))
        if decision_rule.margin is not None:
            factors = builder.assign_names("m", builder.format_margin_factors("decision"))
            yield factors
            yield {"half_width": " * ".join([format_float(decision_rule.margin), *factors])}
            yield {
                "lower_bound": _format_clipped_value(builder, "decision - half_width"),
                "upper_bound": _format_clipped_value(builder, "decision + half_width"),
            }


def _format_clipped_value(builder: ExpressionBuilder, value: str) -> str:
    """Clip the expression `value` to the bounds of a regression model."""
    output_spec = builder.model.output_spec
    assert isinstance(output_spec, RegressionOutput)
    operators = {"minimum": "<", "maximum": ">"}
    branches = [
        (f"{value} {operators[name]} {format_float(bound)}", format_float(bound))
        for name, bound in output_spec.bounds.finite_ends.items()
    ]
    return builder.dialect.format_conditional(branches, value)


def _generate_probability_layers(builder: ExpressionBuilder) -> Iterator[Assignments]:
    """Apply softmax to summed scores, and otherwise normalize the positive scores."""
    format_conditional = builder.dialect.format_conditional
    scores = [f"score{k}" for k in range(len(builder.model.intercept))]
    if builder.model.aggregation == "sum":
        yield {"max_score": builder.select_by_extremum(scores, ">=", scores)}
        branches = [(f"{s} - max_score > -600", f"exp({s} - max_score)") for s in scores]
    else:
        branches = [(f"{score} > 0", score) for score in scores]
    numerators = builder.assign_names("e", (format_conditional([b], "0e0") for b in branches))
    yield numerators
    yield {"total": " + ".join(numerators)}
    uniform_probability = format_float(1 / len(numerators))
    yield {
        f"p{k}": format_conditional([("total > 0", f"{numerator} / total")], uniform_probability)
        for k, numerator in enumerate(numerators)
    }


def _format_class_index(builder: ExpressionBuilder, output_spec: ClassificationOutput) -> str:
    """Select the predicted class by the cutoff, or else by the cost-weighted probabilities."""
    if (cutoff := output_spec.decision_rule.cutoff) is not None:
        positive_index = output_spec.positive_index
        branch = (f"p{positive_index} >= {format_float(cutoff * TIE_RATIO)}", str(positive_index))
        return builder.dialect.format_conditional([branch], str(1 - positive_index))
    class_indices = [str(k) for k in range(len(output_spec.classes))]
    multipliers = output_spec.argmax_multipliers
    keys = [f"p{k} * {format_float(multiplier)}" for k, multiplier in enumerate(multipliers)]
    return builder.select_by_extremum(keys, ">=", class_indices)


def _format_prediction_set(
    builder: ExpressionBuilder, output_spec: ClassificationOutput, set_cutoff: float
) -> str:
    """Join, with `|`, the labels of the classes whose probability is at least `set_cutoff`."""
    dialect = builder.dialect
    min_probability = format_float(set_cutoff * TIE_RATIO)
    is_excluded = [f"p{k} < {min_probability}" for k in range(len(output_spec.classes))]
    segments = []
    for k, label in enumerate(output_spec.classes):
        branches = [(is_excluded[k], dialect.format_string(""))]
        if k > 0:  # the first label in the set has no separator
            branches.append((" and ".join(is_excluded[:k]), dialect.format_string(label)))
        default = dialect.format_string(f"|{label}" if k > 0 else label)
        segments.append(dialect.format_conditional(branches, default))
    return dialect.concatenate_strings(segments)


def generate_contribution_layers(builder: ExpressionBuilder) -> Iterator[Assignments]:
    """Generate the layers that compute the Shapley values `c0`, `c1`, ... and the base value.

    They must follow the decision layers, since the contrast depends on the predicted class.
    """
    expansion, cast_to_double = expand_products(builder.model), builder.dialect.cast_to_double
    initial_totals = builder.assign_names(
        "a", (cast_to_double(_select_by_contrast(builder, 0 - row)) for row in expansion.offsets)
    )
    yield initial_totals
    total_names = list(initial_totals)  # by column index

    def list_operands(product: Product) -> list[object]:
        return [
            (factor_index, condition)
            for factor_index in product.factor_indices
            for condition in expansion.factors[factor_index].conditions or [None]
        ]

    nonzero_products = (product for product in expansion.products if product.coefficients.any())
    for products in split_into_batches(nonzero_products, list_operands):
        factors = {i: expansion.factors[i] for product in products for i in product.factor_indices}
        degree_names, degrees = builder.assign_degrees(
            condition for factor in factors.values() for condition in factor.conditions
        )
        yield {name: flush_to_zero(degree) for name, degree in degrees.items()}

        # A delta is the value of a factor minus its reference value.
        delta_names = {index: builder.allocate_name("f") for index in factors}
        deltas = {}
        for index, factor in factors.items():
            value = multiply_degrees([degree_names[condition] for condition in factor.conditions])
            if len(factor.conditions) > 1:
                value = flush_to_zero(value)
            if factor.slope_variable_index is not None:
                max_coefficient = max(
                    float(abs(p.coefficients).max()) for p in products if index in p.factor_indices
                )
                slope_input = builder.format_slope_input(
                    factor.slope_variable_index, max_coefficient
                )
                value = f"{value} * {slope_input}"
            reference = _format_reference_value(expansion, index)
            deltas[delta_names[index]] = f"{cast_to_double(value)} - {reference}"
        coefficients = builder.assign_names(
            "g", (cast_to_double(_select_by_contrast(builder, p.coefficients)) for p in products)
        )
        yield deltas | coefficients

        addends_by_column: dict[int, list[str]] = {}
        for product, coefficient in zip(products, coefficients, strict=True):
            for index in product.factor_indices:
                addend = f"{coefficient} * {delta_names[index]}"
                if len(product.factor_indices) > 1:
                    addend += f" * ({_format_integral(expansion, product, index, delta_names)})"
                addends_by_column.setdefault(factors[index].column_index, []).append(addend)
        new_totals = builder.assign_names(
            "a", (" + ".join([total_names[j], *terms]) for j, terms in addends_by_column.items())
        )
        yield new_totals
        for column_index, name in zip(addends_by_column, new_totals, strict=True):
            total_names[column_index] = name
    base_value = _select_by_contrast(builder, expansion.base_values)
    yield {f"c{j}": name for j, name in enumerate(total_names)} | {"base": base_value}


def _select_by_contrast(builder: ExpressionBuilder, values: FloatArray) -> str:
    """Select the item of `values`, of shape (n_contrasts,), for the predicted class."""
    return builder.select_by_index("class_index", list(map(format_float, values)))


def _format_reference_value(expansion: ProductExpansion, factor_index: int) -> str:
    value = expansion.reference_values[factor_index]
    is_degree = expansion.factors[factor_index].slope_variable_index is None
    return format_float(0 if is_degree and value < _MIN_REFERENCE_DEGREE else value)


def _format_integral(
    expansion: ProductExpansion, product: Product, factor_index: int, delta_names: dict[int, str]
) -> str:
    """Format the Gauss-Legendre integral of the factors of `product` other than `factor_index`."""
    # A factor with a slope is not a degree, so it comes last, where it is never flushed to zero.
    other_indices = sorted(
        set(product.factor_indices) - {factor_index},
        key=lambda index: (expansion.factors[index].slope_variable_index is not None, index),
    )
    terms = []
    for node, weight in compute_quadrature(len(product.factor_indices)):
        interpolated_factors = [
            f"({_format_reference_value(expansion, i)} + {format_float(node)} * {delta_names[i]})"
            for i in other_indices
        ]
        terms.append(f"{format_float(weight)} * {multiply_degrees(interpolated_factors)}")
    return " + ".join(terms)
