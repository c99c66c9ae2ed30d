"""The `nfhb` stage: grow a hierarchical neuro-fuzzy binary partition (the chapter, §3.3).

A *cell* splits one input with high = 1 / (1 + exp(−a·(x − b))) and low = 1 − high. The consequent
of each side is a constant, a linear function (equation 17) or another cell. The output is the sum
over the leaves of the consequent times the product of the degrees on its path (equation 18), so
each leaf becomes one rule.

The chapter leaves learning open. `TreeGrower` alternates splitting leaves with gradient tuning of
every a, b and consequent, continues past splits without gain, and then prunes.

During growth, every node is a rule: its path, with a coefficient that *adds* to its parent's. L2
regularization therefore shrinks a small leaf toward its parent. The two sides of a cell sum to 1,
so the coefficients along a path sum to the consequent of its leaf.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.splitting import split_validation
from fuzzyflow.data.table import Table, compute_standard_deviation
from fuzzyflow.errors import pluralize
from fuzzyflow.learn.coefficients import (
    LinearInputs,
    build_linear_inputs,
    expand_features,
    extract_coefficients,
    find_slope_variables,
    pad_with_zero_slopes,
    replace_linear_rules,
)
from fuzzyflow.learn.constraints import apply_constraints, reject_monotonic_constraints
from fuzzyflow.learn.feature_axis import FeatureAxis
from fuzzyflow.learn.fine_tuning import FineTuner, FineTuningResult, run_polish
from fuzzyflow.learn.histogram.gain_kernels import compute_split_gain
from fuzzyflow.learn.histogram.statistics import pack_gradient_statistics
from fuzzyflow.learn.histogram.term_splitter import FixedTermSplitter
from fuzzyflow.learn.hyperparameters import L2_REGULARIZATION, PENALTIES, SAMPLE_SIZES
from fuzzyflow.learn.losses import select_loss
from fuzzyflow.learn.partitions.membership import (
    LARGE_TABLE_ROW_COUNT,
    build_category_terms,
    compute_quantile_points,
)
from fuzzyflow.learn.quadratic import QuadraticModel, compute_inverse_hessians
from fuzzyflow.learn.training_set import TrainingSet, sample_training_set
from fuzzyflow.model.conditions import Antecedent, Condition
from fuzzyflow.model.inference import compute_raw_predictions
from fuzzyflow.model.membership import Term
from fuzzyflow.model.rounding import round_to_tolerance
from fuzzyflow.model.rule_base import RuleBase, drop_unused_variables, make_empty_model
from fuzzyflow.model.rules import Rule
from fuzzyflow.model.variables import (
    LinguisticVariable,
    collect_variable_names,
    fit_variable,
    generate_variable_name,
    sample_non_missing,
)
from fuzzyflow.options.rules import NfhbOptions, PolishOptions
from fuzzyflow.pipeline import StageContext
from fuzzyflow.traces import NfhbTrace

_SPLITS_PER_COLUMN = 7
_MAX_DEPTH = 16
_STEPS_PER_ROUND = 8  # of L-BFGS
_MAX_ROUNDS_WITHOUT_GAIN = 4  # the first rounds on a checkerboard gain nothing
_REFINEMENT_TRAINING_FRACTION = 0.8
_REFERENCE_VALIDATION_ROW_COUNT = 300  # at which a gain must exceed one standard error
_MAX_LINEAR_INPUTS = 40
_MAX_LINEAR_COEFFICIENTS = 600  # nodes × coefficients per node, which limits the cell count
_NO_PARENT = -1


@apply_constraints
def run_nfhb(
    options: NfhbOptions, table: Table, context: StageContext, input_model: RuleBase | None = None
) -> tuple[RuleBase, NfhbTrace]:
    """Grow a tree from a single root, or refine `input_model` by growing cells under its rules.

    A refinement that does not improve on validation rows is discarded.
    """
    reject_monotonic_constraints(table, "`nfhb`")
    if input_model and (input_model.aggregation, input_model.conjunction) != ("sum", "product"):
        # Cells require an additive model of products; `polish` converts to one.
        input_model, _ = run_polish(PolishOptions(steps=0), table, context, input_model)
    model, linear_inputs = _prepare_model(options, table, input_model or make_empty_model(table))
    grower = _build_grower(options, table, context, model, linear_inputs)
    initial_tree = build_initial_tree(model, grower.training_set, linear_inputs)
    if input_model is None:
        tree = grower.grow_tree(initial_tree, context)
    elif refined_tree := _refine_tree(options, table, context, input_model, grower, initial_tree):
        tree = refined_tree
    else:
        return input_model, NfhbTrace(options.name, 0)
    model = flatten_tree(tree, grower.training_set, linear_inputs)
    return model, NfhbTrace(options.name, tree.cell_count)


def _prepare_model(
    options: NfhbOptions, table: Table, model: RuleBase
) -> tuple[RuleBase, LinearInputs]:
    """Return `model` without its slopes, and the inputs of the tree's linear consequents."""
    is_linear = options.consequent == "linear" or find_slope_variables(model)
    rules = tuple(replace(rule, slopes=()) for rule in model.rules if rule.conditions)
    model = drop_unused_variables(replace(model, rules=rules))
    return _add_linear_inputs(model, table) if is_linear else (model, LinearInputs())


def _add_linear_inputs(model: RuleBase, table: Table) -> tuple[RuleBase, LinearInputs]:
    """Add to `model` a variable without terms for each of the most relevant numeric columns."""
    numeric_columns = [
        column
        for column in table.columns
        if column.categories is None and not column.missing_mask.all()
    ]
    numeric_columns.sort(key=lambda column: -table.target.compute_correlation_ratio(column.values))
    variables = list(model.variables)
    for column in numeric_columns[:_MAX_LINEAR_INPUTS]:
        name = generate_variable_name(column.name, collect_variable_names(variables))
        variable = fit_variable(column, (), name)
        values = sample_non_missing(column.values)
        mean, deviation = float(values.mean()), compute_standard_deviation(values)
        if deviation and variable.value_range:
            max_offset = table.target.output_spec.slope_clip_deviations * deviation
            lower, upper = np.clip([mean - max_offset, mean + max_offset], *variable.value_range)
            variable = replace(variable, value_range=(float(lower), float(upper)))
        variables.append(replace(variable, center=round_to_tolerance(mean, deviation / 10)))
    input_indices = tuple(range(len(model.variables), len(variables)))
    model = replace(model, variables=tuple(variables))
    return model, build_linear_inputs(model, input_indices, table)


def _build_grower(
    options: NfhbOptions,
    table: Table,
    context: StageContext,
    model: RuleBase,
    linear_inputs: LinearInputs,
) -> TreeGrower:
    """Return a grower for trees under `model`, on a sample of `table` that fits in memory."""
    coefficients_per_node = linear_inputs.coefficients_per_rule
    if linear_inputs.variable_indices:
        score_count = select_loss(table.target.output_spec).score_count
        max_cell_count = _MAX_LINEAR_COEFFICIENTS / score_count**0.5 / (2 * coefficients_per_node)
        options = replace(options, cells=min(options.cells, int(max_cell_count)))
    max_node_count = FeatureAxis.count_features(len(model.rules) + 2 * options.cells)
    values_per_row = (
        _SPLITS_PER_COLUMN * len(table.columns) + coefficients_per_node * max_node_count
    )
    training_set = sample_training_set(table, SAMPLE_SIZES.nfhb_rows, values_per_row, context.rng)
    training_set = training_set.fit_dispersion_to_model(model)
    input_values = linear_inputs.compute_values(model, training_set.table)
    return TreeGrower(options, training_set, linear_inputs, input_values)


def _refine_tree(
    options: NfhbOptions,
    table: Table,
    context: StageContext,
    input_model: RuleBase,
    full_grower: TreeGrower,
    initial_tree: Tree,
) -> Tree | None:
    """Grow `initial_tree` on part of `table`, and validate it against `input_model` on the rest.

    Return the tree tuned again by `full_grower`, or None if it is not an improvement.
    """
    split = split_validation(table, _REFINEMENT_TRAINING_FRACTION, context.rng)
    if not split:
        return None
    training_table, validation_table = split
    linear_inputs = full_grower.linear_inputs
    grower = _build_grower(options, training_table, context, initial_tree.model, linear_inputs)
    tree = grower.grow_tree(initial_tree, context)
    if not tree.cell_count and not linear_inputs.variable_indices:
        return None
    # `input_model` was fitted with the validation rows, so it is tuned again without them.
    retuned_model, _ = run_polish(PolishOptions(), training_table, context, input_model)
    refined_model = flatten_tree(tree, full_grower.training_set, linear_inputs)
    # Improving on `input_model` despite its advantage also suffices, as when it was never tuned.
    if any(
        _has_lower_loss(refined_model, baseline_model, validation_table)
        for baseline_model in (retuned_model, input_model)
    ):
        return full_grower.tune_tree(tree, PolishOptions.steps)[0]
    return None


def _has_lower_loss(model: RuleBase, baseline_model: RuleBase, table: Table) -> bool:
    """Return whether `model` has a lower mean loss than `baseline_model` on `table`.

    The baseline's rules were selected with these rows, which already biases the test in its favor.
    An additional margin, of up to 2 standard errors, therefore matters only on a small table.
    """
    gains = _compute_row_losses(baseline_model, table) - _compute_row_losses(model, table)
    min_z_score = min(2.0, _REFERENCE_VALIDATION_ROW_COUNT / table.row_count)
    return bool(gains.mean() > min_z_score * gains.std() / np.sqrt(len(gains)))


def _compute_row_losses(model: RuleBase, table: Table) -> FloatArray:
    """Return the weighted loss of `model`, plus any locked rules, on each row of `table`."""
    raw_predictions = compute_raw_predictions(model, table)
    if table.target.offset is not None:
        raw_predictions = raw_predictions + table.target.offset
    predictions = model.output_spec.apply_inverse_link(raw_predictions.T).T
    return table.target.compute_losses(predictions) * table.target.fit_weights


# The tree


@dataclass(frozen=True)
class Tree:
    """A forest of cells under the intercept and the initial rules, which are its roots.

    Nodes are indexed along `FeatureAxis`. The two sides of a cell have consecutive indices.
    """

    model: RuleBase  # one rule per node other than the intercept; its consequents are unused
    parents: tuple[int, ...]  # the parent of each node, or `_NO_PARENT` for a root
    coefficients: FloatArray  # shape (score_count, node_count, coefficients_per_rule)

    @property
    def paths(self) -> list[Antecedent]:
        return FeatureAxis.list_antecedents(self.model.rules)

    @property
    def leaves(self) -> list[int]:
        return sorted(set(range(len(self.parents))) - set(self.parents))

    @property
    def cell_count(self) -> int:
        return (len(self.parents) - self.parents.count(_NO_PARENT)) // 2


class LeafSplit(NamedTuple):
    """A candidate cell: the leaf that it splits, and the conditions of its two sides."""

    leaf: int
    low_side: Condition
    high_side: Condition


def build_initial_tree(
    model: RuleBase, training_set: TrainingSet, linear_inputs: LinearInputs
) -> Tree:
    """Return the tree without cells, whose leaves are the intercept and the rules of `model`."""
    coefficients = pad_with_zero_slopes(extract_coefficients(model, training_set), linear_inputs)
    node_count = FeatureAxis.count_features(len(model.rules))
    coefficients = coefficients.reshape(len(coefficients), -1, linear_inputs.coefficients_per_rule)
    return Tree(model, (_NO_PARENT,) * node_count, coefficients)


def flatten_tree(tree: Tree, training_set: TrainingSet, linear_inputs: LinearInputs) -> RuleBase:
    """Return the model with one rule per leaf of `tree`. A split intercept becomes 0."""
    coefficients, leaves, paths = tree.coefficients.copy(), tree.leaves, tree.paths
    for node, parent in enumerate(tree.parents):
        if parent != _NO_PARENT:
            coefficients[:, node] += coefficients[:, parent]
    if FeatureAxis.INTERCEPT in leaves:
        leaves.remove(FeatureAxis.INTERCEPT)
    else:
        coefficients[:, FeatureAxis.INTERCEPT] = 0
    coefficients = coefficients[:, FeatureAxis.prepend_intercept(FeatureAxis.INTERCEPT, leaves)]
    antecedents = [paths[leaf] for leaf in leaves]
    return replace_linear_rules(tree.model, antecedents, coefficients, training_set, linear_inputs)


def _split_leaf(tree: Tree, split: LeafSplit, variable: LinguisticVariable) -> Tree:
    """Return `tree` with the cell `split` on `variable` added, with coefficients of 0.

    A numeric cell gets its own variable, so that it is tuned independently. A cell on a category
    or on missing values reuses an existing variable of the column.
    """
    variables = tree.model.variables
    tests_missing = split.high_side.relation == "missing"
    reusable_indices = (
        index
        for index, existing in enumerate(variables)
        if existing.column_name == variable.column_name
        and (tests_missing or (existing.known_categories and existing.terms == variable.terms))
    )
    variable_index = next(reusable_indices, len(variables))
    if variable_index == len(variables):
        name = generate_variable_name(variable.column_name, collect_variable_names(variables))
        variables += (replace(variable, name=name),)
    rules = tuple(
        Rule((*tree.paths[split.leaf], side._replace(variable_index=variable_index)), ())
        for side in (split.low_side, split.high_side)
    )
    return Tree(
        replace(tree.model, variables=variables, rules=tree.model.rules + rules),
        (*tree.parents, split.leaf, split.leaf),
        np.pad(tree.coefficients, ((0, 0), (0, 2), (0, 0))),
    )


def _remove_leaves(tree: Tree, leaves: list[int]) -> Tree:
    """Return `tree` without `leaves`, with the remaining nodes renumbered."""
    nodes = [node for node in range(len(tree.parents)) if node not in leaves]
    new_indices = {node: index for index, node in enumerate(nodes)} | {_NO_PARENT: _NO_PARENT}
    parents = tuple(new_indices[tree.parents[node]] for node in nodes)
    rules = tuple(
        tree.model.rules[FeatureAxis.get_rule_index(node)] for node in nodes[FeatureAxis.RULES]
    )
    return Tree(replace(tree.model, rules=rules), parents, tree.coefficients[:, nodes])


# Growth


class TreeGrower:
    """Grows, tunes and prunes trees on `training_set`.

    `input_values` holds the values of `linear_inputs`, shape (coefficients_per_rule, row_count).
    """

    def __init__(
        self,
        options: NfhbOptions,
        training_set: TrainingSet,
        linear_inputs: LinearInputs,
        input_values: FloatArray,
    ) -> None:
        self.options, self.training_set = options, training_set
        self.linear_inputs, self.input_values = linear_inputs, input_values
        complexity_factor = (
            training_set.loss.degrees_of_freedom**0.25 * linear_inputs.coefficients_per_rule**0.5
        )
        self.cell_penalty = (
            PENALTIES.nfhb_split
            * options.penalty
            * training_set.regularization.penalty_scale
            * complexity_factor
        )

    def grow_tree(self, initial_tree: Tree, context: StageContext) -> Tree:
        """Grow until several rounds fail to lower the penalized loss; prune the best tree."""
        best_tree, best_objective, rounds_without_gain = initial_tree, np.inf, 0
        for tree, loss in self._iterate_rounds(initial_tree):
            context.report_progress(f"nfhb: {pluralize(tree.cell_count, 'cell')}")
            rounds_without_gain += 1
            objective = loss + self.cell_penalty * tree.cell_count
            if objective < best_objective:
                best_tree, best_objective, rounds_without_gain = tree, objective, 0
            if rounds_without_gain > _MAX_ROUNDS_WITHOUT_GAIN:
                break
        # In regression, a lower residual variance lets finer cells gain more than their penalty.
        _, result = self.tune_tree(best_tree, max_steps=0)
        if rescaled_set := self.training_set.reduce_dispersion(result.fit.predictions):
            self.training_set = rescaled_set
            return self.grow_tree(best_tree, context)
        return self._prune_tree(best_tree)

    def _iterate_rounds(self, tree: Tree) -> Iterator[tuple[Tree, float]]:
        """Yield the tuned tree and its loss: initially, and after each round of splitting."""
        variables = _build_split_variables(self.training_set.table)
        splitter = FixedTermSplitter(variables, self.training_set)
        while True:
            tree, result = self.tune_tree(tree, _STEPS_PER_ROUND)
            yield tree, result.fit.loss
            max_split_count = min(1 + tree.cell_count // 4, self.options.cells - tree.cell_count)
            splits = self._find_best_splits(tree, result, splitter)[:max_split_count]
            if not splits:
                return
            for split in splits:
                tree = _split_leaf(tree, split, variables[split.low_side.variable_index])

    def tune_tree(self, tree: Tree, max_steps: int) -> tuple[Tree, FineTuningResult]:
        """Return `tree` after up to `max_steps` steps of fine-tuning, and the tuner's result."""
        tuner = FineTuner(
            self.training_set, self.input_values, self._compute_l2(tree), PolishOptions.pull
        )
        shape = tree.coefficients.shape
        result = tuner.tune_model(tree.model, tree.coefficients.reshape(shape[0], -1), max_steps)
        return Tree(result.model, tree.parents, result.fit.coefficients.reshape(shape)), result

    def _find_best_splits(
        self, tree: Tree, result: FineTuningResult, splitter: FixedTermSplitter
    ) -> list[LeafSplit]:
        """Return the best split of each splittable leaf, by descending second-order gain.

        A leaf is splittable if its fraction of the training weight is at least the decomposition
        rate, `options.decomposition`. `result` is that of tuning `tree`.
        """
        training_set, paths = self.training_set, tree.paths
        binned_table, pool = splitter.binned_table, splitter.condition_pool
        is_high_side = np.array(
            [condition in splitter.upper_conditions for condition in pool.conditions], bool
        )
        if not is_high_side.any():
            return []
        sample_weight, all_rows = training_set.sample_weight, splitter.full_coverage
        weight_fractions = result.strengths @ sample_weight / sample_weight.sum()
        row_hessians = training_set.compute_hessians(result.fit.predictions)
        statistics = pack_gradient_statistics(
            expand_features(result.fit.gradients, self.input_values),
            expand_features(row_hessians, self.input_values**2),
            sample_weight,
        )
        layout = statistics.layout
        l2_regularization = (
            2 * training_set.regularization.l2_per_condition * L2_REGULARIZATION.nfhb_node_factor
        )
        candidates = []
        for leaf in tree.leaves:
            if weight_fractions[leaf] < self.options.decomposition:
                continue
            if len(paths[leaf]) >= _MAX_DEPTH:
                continue
            coverage = all_rows.apply_condition(all_rows.row_indices, result.strengths[leaf])
            histograms = binned_table.build_histograms([coverage], [statistics])
            leaf_sums = binned_table.compute_totals(histograms)[0]
            (degree_sums,), (squared_degree_sums,) = pool.compute_sums(histograms)
            # The leaf already has a coefficient, so each condition's degree is centered on its
            # mean in the leaf. These arrays have one row per condition.
            cross_hessians = degree_sums[:, layout.hessian_q2]
            mean_degrees = cross_hessians / (leaf_sums[layout.hessian_q2] + 1e-6)
            gains = compute_split_gain(
                degree_sums[:, layout.gradient] - mean_degrees * leaf_sums[layout.gradient],
                squared_degree_sums[:, layout.hessian_q2],
                mean_degrees * cross_hessians,
                l2_regularization,
            )
            gains = np.where(is_high_side, gains.sum(axis=1), 0)
            best_index = int(gains.argmax())
            has_empty_side = not 1e-3 < mean_degrees[best_index].mean() < 1 - 1e-3
            if is_high_side[best_index] and not has_empty_side:
                high_side = pool.conditions[best_index]
                split = LeafSplit(leaf, splitter.complements[high_side], high_side)
                candidates.append((-gains[best_index], split))
        return [split for _, split in sorted(candidates)]

    def _prune_tree(self, tree: Tree) -> Tree:
        """Remove, from the leaves up, the cells that gain less than their penalty, and retune."""
        coefficients_per_node = self.linear_inputs.coefficients_per_rule
        while True:
            tree, result = self.tune_tree(tree, 3 * _STEPS_PER_ROUND)
            inverse_hessians = compute_inverse_hessians(
                expand_features(result.strengths, self.input_values),
                self.training_set.compute_hessians(result.fit.predictions),
                self._compute_l2(tree),
            )
            quadratic_model = QuadraticModel(result.fit.coefficients, inverse_hessians)
            leaves, pruned_leaves = set(tree.leaves), []
            for low_node in range(tree.parents.count(_NO_PARENT), len(tree.parents), 2):
                sides = [low_node, low_node + 1]
                if leaves.issuperset(sides):
                    first_coefficient = low_node * coefficients_per_node
                    cell = slice(first_coefficient, first_coefficient + 2 * coefficients_per_node)
                    if quadratic_model.compute_joint_removal_cost(cell) < self.cell_penalty:
                        pruned_leaves += sides
            if not pruned_leaves:
                return tree
            tree = _remove_leaves(tree, pruned_leaves)

    def _compute_l2(self, tree: Tree) -> FloatArray:
        """Return the L2 regularization of each of one score's coefficients in `tree`, flattened."""
        regularization = self.training_set.regularization
        node_l2 = regularization.compute_l2(rule.conditions for rule in tree.model.rules)
        node_l2[np.array(tree.parents) != _NO_PARENT] = (
            regularization.l2_per_condition * L2_REGULARIZATION.nfhb_node_factor
        )
        return self.linear_inputs.expand_l2(node_l2)


def _build_split_variables(table: Table) -> tuple[LinguisticVariable, ...]:
    """Return the candidates for cells: category terms, and sigmoid pairs at several quantiles."""
    variables = []
    # The widths of the sigmoids, in standard deviations of the column.
    widths = (0.1, 0.4) if table.row_count > LARGE_TABLE_ROW_COUNT else (0.5,)
    levels = np.arange(1, _SPLITS_PER_COLUMN + 1) / (_SPLITS_PER_COLUMN + 1)
    for column in table.columns:
        if column.categories is not None:
            variables.append(fit_variable(column, build_category_terms(column, table)))
        elif len(centers := compute_quantile_points(column, levels)) > 1:
            deviation = compute_standard_deviation(sample_non_missing(column.values))
            scale = min(deviation, centers[-1] - centers[0])
            for width, center in product(widths, centers):
                slope = round_to_tolerance(1 / (width * scale), 0.1 / scale)
                low_term = Term("low", "sigmoid", (center, -slope))
                high_term = Term("high", "sigmoid", (center, slope))
                variables.append(fit_variable(column, (low_term, high_term)))
    return tuple(variables)
