"""The `evolve` stage: a genetic algorithm on the rules and the terms of a model together.

It minimizes two objectives, the penalized loss and the number of conditions, and selects one model
from their Pareto front. `RuleBaseEncoding` defines the chromosome.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fuzzyflow import limits
from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.table import Table
from fuzzyflow.genetic.engine import Problem, minimize_objectives
from fuzzyflow.genetic.pareto import find_knee
from fuzzyflow.learn.coefficients import (
    compute_feature_strengths,
    extract_coefficients,
    fit_coefficients,
    reject_linear_consequents,
    replace_rules,
)
from fuzzyflow.learn.constraints import apply_constraints
from fuzzyflow.learn.feature_axis import FeatureAxis
from fuzzyflow.learn.fine_tuning import run_polish
from fuzzyflow.learn.histogram.conditions import list_condition_pairs, map_complements
from fuzzyflow.learn.hyperparameters import SAMPLE_SIZES
from fuzzyflow.learn.quadratic import QuadraticModel, compute_inverse_hessians
from fuzzyflow.learn.search.greedy import search_rules
from fuzzyflow.learn.term_parameters import StrengthNetwork
from fuzzyflow.learn.training_set import TrainingSet, sample_training_set
from fuzzyflow.model.conditions import Antecedent
from fuzzyflow.model.inference import conjoin_degrees, index_conditions
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import Rule
from fuzzyflow.model.variables import LinguisticVariable
from fuzzyflow.options.genetic import EvolveOptions
from fuzzyflow.options.rules import PolishOptions, SugenoOptions
from fuzzyflow.pipeline import StageContext
from fuzzyflow.traces import EvolveTrace, ParetoPoint

type EliminationPath = list[list[Antecedent]]  # rule sets, from all of a model's rules to none

_OBJECTIVE_NAMES = ("loss, relative to no rules", "conditions, relative to the rule pool")
_MAX_SHIFT = 0.3  # as a fraction of the span of the variable's terms
_MAX_STRETCH = 0.5  # the largest relative change of that span
_TERM_MUTATION_SCALE, _SWITCH_MUTATION_SCALE = 0.12, 0.6
_SWITCH_ON, _SWITCH_OFF = 0.7, 0.3  # initial gene values; a switch is on above 0.5


@apply_constraints
def run_evolve(
    options: EvolveOptions, table: Table, context: StageContext, input_model: RuleBase
) -> tuple[RuleBase, EvolveTrace | None]:
    """Return the best evolved model within `options.conditions`, or else the front's knee."""
    reject_linear_consequents(input_model, "evolve")
    limits.check_limit(
        limits.EVOLVED_RULES,
        len(input_model.rules),
        "rules for `evolve`",
        "start from a model with fewer rules",
    )
    if not input_model.condition_count:
        return input_model, None
    max_row_count = max(
        SAMPLE_SIZES.max_fitness_values // len(input_model.intercept), SAMPLE_SIZES.min_row_count
    )
    training_set = sample_training_set(
        table, max_row_count, input_model.condition_count, context.rng
    ).fit_dispersion_to_model(input_model)

    paths = [
        _eliminate_rules_backward(model, training_set)
        for model in _generate_seed_models(options, table, context, input_model)
    ]
    rule_pool = list(dict.fromkeys(antecedent for path in paths for antecedent in path[0]))
    encoding = RuleBaseEncoding(input_model, rule_pool, training_set)
    problem = Problem(
        encoding.evaluate_genes,
        encoding.mutation_scales,
        sample_initial_genes=partial(_sample_initial_genes, encoding, paths),
    )
    result = minimize_objectives(options, problem, context.rng, context.parallel_map)

    condition_counts = [sum(map(len, encoding.decode_antecedents(genes))) for genes in result.genes]
    if options.conditions is None:
        selected_index = find_knee(result.objectives)
    else:  # the front is sorted from the lowest loss to the model without rules
        selected_index = next(
            index for index, count in enumerate(condition_counts) if count <= options.conditions
        )
    run = result.to_trace("rules", _OBJECTIVE_NAMES, selected_index)
    front = [
        ParetoPoint(count, relative_loss)
        for count, (relative_loss, _) in zip(condition_counts, run.front, strict=True)
    ]
    trace = EvolveTrace(
        options.name, [run], front[selected_index].error, result.evaluation_count, front
    )
    # Gradient descent finishes the shifts and stretches.
    model = encoding.decode_model(result.genes[selected_index])
    model, _ = run_polish(PolishOptions(hold_overlap=True), table, context, model)
    return model, trace


def _generate_seed_models(
    options: EvolveOptions, table: Table, context: StageContext, input_model: RuleBase
) -> Iterator[RuleBase]:
    """Yield `input_model`, then small greedy models with up to 1, 2 and 3 conditions per rule.

    The best small model is often not a subset of a large one.
    """
    yield input_model
    max_condition_count = options.conditions or max(1, input_model.condition_count // 2)
    tested_indices = {
        condition.variable_index for rule in input_model.rules for condition in rule.conditions
    }
    # Inline thresholds need no legend but a named term does, so untested terms are not offered.
    variables = list(input_model.variables)
    if input_model.has_inline_conditions:
        for index, variable in enumerate(variables):
            if isinstance(variable, LinguisticVariable) and not (
                variable.locked or variable.known_categories or index in tested_indices
            ):
                variables[index] = replace(variable, terms=())
    empty_model = replace(input_model, variables=tuple(variables), rules=())
    context = replace(context, is_final_fit=False)
    for max_length in (1, 2, 3):
        search_options = SugenoOptions(length=max_length, conditions=max_condition_count)
        yield search_rules(search_options, table, context, empty_model)[0]


def _eliminate_rules_backward(model: RuleBase, training_set: TrainingSet) -> EliminationPath:
    """Return the rule sets left by repeatedly removing the rule of least gain per condition."""
    antecedents, path = [rule.conditions for rule in model.rules], []
    strengths = compute_feature_strengths(model, training_set.table)
    coefficients = extract_coefficients(model, training_set)
    while antecedents:
        path.append([tuple(sorted(antecedent)) for antecedent in antecedents if antecedent])
        l2_regularization = training_set.regularization.compute_l2(antecedents)
        fit = fit_coefficients(training_set, strengths, l2_regularization, coefficients)
        hessians = training_set.compute_hessians(fit.predictions)
        inverse_hessians = compute_inverse_hessians(strengths, hessians, l2_regularization)
        quadratic = QuadraticModel(fit.coefficients, inverse_hessians)
        lengths = [max(len(antecedent), 1) for antecedent in antecedents]
        rule_index = int((quadratic.compute_removal_costs() / lengths).argmin())
        coefficients = quadratic.remove_rule(rule_index).coefficients
        strengths = np.delete(strengths, FeatureAxis.get_feature_index(rule_index), axis=0)
        del antecedents[rule_index]
    return [*path, []]


def _sample_initial_genes(
    encoding: RuleBaseEncoding,
    paths: list[EliminationPath],
    population_size: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Return the genes of the empty model, the seed models, and random steps along `paths`."""
    intermediate_sets = [rule_set for path in paths for rule_set in path[1:-1]] or [[]]
    sampled_indices = np.resize(rng.permutation(len(intermediate_sets)), population_size)
    rule_sets = [
        [],
        *(path[0] for path in paths),
        *(intermediate_sets[index] for index in sampled_indices),
    ]
    return np.array([encoding.encode_rules(rule_set) for rule_set in rule_sets[:population_size]])


class RuleBaseEncoding:
    """The chromosome for the models that combine the antecedents in `rule_pool`.

    Its genes are, in order: a switch per rule of the pool, a switch per condition of each of those
    rules, and a shift and a stretch per tunable variable of `model`. A shift or a stretch moves all
    the terms of a variable together, which preserves their overlap. Consequents are not encoded:
    they are fitted to `training_set` for each individual.
    """

    def __init__(
        self, model: RuleBase, rule_pool: list[Antecedent], training_set: TrainingSet
    ) -> None:
        self._model, self._rule_pool, self._training_set = model, rule_pool, training_set
        self._conditions, self._condition_indices = index_conditions(rule_pool)
        # With one rule per condition, the network's strengths are the degrees of the conditions.
        unit_rules = tuple(Rule((condition,), ()) for condition in self._conditions)
        self._network = StrengthNetwork(
            replace(model, rules=unit_rules), training_set.table, hold_overlap=True
        )
        self._equivalent_rules = self._map_complementary_rules()
        self._pool_condition_count = sum(map(len, rule_pool))
        self._switch_count = len(rule_pool) + self._pool_condition_count
        affine_basis = self._network.parameters.build_affine_basis()
        max_changes = np.resize([_MAX_SHIFT, _MAX_STRETCH], affine_basis.shape[1])
        self._term_basis: FloatArray = affine_basis * max_changes
        self.mutation_scales = np.repeat(
            [_SWITCH_MUTATION_SCALE, _TERM_MUTATION_SCALE], [self._switch_count, len(max_changes)]
        )
        intercept_strengths = np.ones((1, training_set.table.row_count), np.float32)
        self._null_loss = self._compute_loss([], intercept_strengths)

    def _map_complementary_rules(self) -> dict[tuple[int, ...], tuple[int, ...]]:
        """Map each one-condition rule to that of its complement, if the latter has a lower index.

        Together with the intercept, the two rules express the same models.
        """
        pairs = list_condition_pairs(self._model.variables, self._training_set.table)
        complements = map_complements(pairs)
        indices = {condition: index for index, condition in enumerate(self._conditions)}
        equivalent_rules: dict[tuple[int, ...], tuple[int, ...]] = {}
        for condition, index in indices.items():
            complement_index = indices.get(complements.get(condition, condition), index)
            if complement_index < index:
                equivalent_rules[index,] = (complement_index,)
        return equivalent_rules

    def encode_rules(self, antecedents: Sequence[Antecedent]) -> FloatArray:
        """Return the genes of the model with `antecedents` from the pool, and unchanged terms."""
        genes = np.full(len(self.mutation_scales), 0.5)
        genes[: self._switch_count] = _SWITCH_ON
        genes[: len(self._rule_pool)] = [
            _SWITCH_ON if antecedent in antecedents else _SWITCH_OFF
            for antecedent in self._rule_pool
        ]
        return genes

    def evaluate_genes(self, population_genes: FloatArray) -> FloatArray:
        """Return the objectives of `population_genes`, shape (individual_count, 2).

        They are the penalized loss relative to that of the model without rules, and the number of
        conditions relative to that of the pool.
        """
        objectives, network = np.empty((len(population_genes), 2)), self._network.copy_network()
        max_length = self._condition_indices.shape[1]
        padding = FeatureAxis.get_rule_index(FeatureAxis.INTERCEPT)  # its strength is 1
        for individual, genes in enumerate(population_genes):
            displacement, rules = self._decode_displacement(genes), self._decode_rules(genes)
            degrees = network.forward(network.parameters.initial_vector + displacement).strengths
            indices = np.full((FeatureAxis.count_features(len(rules)), max_length), padding)
            for rule_indices, rule in zip(indices[FeatureAxis.RULES], rules, strict=True):
                rule_indices[: len(rule)] = rule
            strengths = conjoin_degrees(degrees, FeatureAxis.get_feature_index(indices))
            loss = self._compute_loss(self._to_antecedents(rules), strengths)
            loss += PolishOptions.pull / 2 * displacement.dot(displacement)
            condition_fraction = sum(map(len, rules)) / self._pool_condition_count
            objectives[individual] = loss / self._null_loss, condition_fraction
        return objectives

    def decode_model(self, genes: FloatArray) -> RuleBase:
        """Return the model of one individual's `genes`, with fitted consequents.

        `polish` starts from those consequents, and estimates the residual variance from them.
        """
        parameters, training_set = self._network.parameters, self._training_set
        vector = parameters.initial_vector + self._decode_displacement(genes)
        model = parameters.build_model(vector, training_set.table)
        antecedents = tuple(self.decode_antecedents(genes))
        zeros = (0.0,) * len(model.intercept)
        rules = tuple(Rule(antecedent, zeros) for antecedent in antecedents)
        fit = fit_coefficients(
            training_set,
            compute_feature_strengths(replace(model, rules=rules), training_set.table),
            training_set.regularization.compute_l2(antecedents),
            np.zeros((training_set.loss.score_count, FeatureAxis.count_features(len(rules)))),
            signs=training_set.constraints.compute_signs(model.variables, antecedents),
        )
        return replace_rules(model, antecedents, fit.coefficients, training_set, extra_decimals=2)

    def decode_antecedents(self, genes: FloatArray) -> list[Antecedent]:
        """Return the distinct, non-empty antecedents that one individual's `genes` switch on."""
        return self._to_antecedents(self._decode_rules(genes))

    def _to_antecedents(self, rules: list[tuple[int, ...]]) -> list[Antecedent]:
        return [tuple(self._conditions[index] for index in rule) for rule in rules]

    def _decode_rules(self, genes: FloatArray) -> list[tuple[int, ...]]:
        """Return the result of `decode_antecedents` as tuples of condition indices."""
        rule_count = len(self._rule_pool)
        is_active = self._condition_indices >= 0  # shape (rule_count, max_length)
        is_active[is_active] = genes[rule_count : self._switch_count] > 0.5
        is_active &= genes[:rule_count, None] > 0.5
        rules = (
            tuple(sorted(indices[mask].tolist()))
            for indices, mask in zip(self._condition_indices, is_active, strict=True)
        )
        return list(dict.fromkeys(self._equivalent_rules.get(rule, rule) for rule in rules if rule))

    def _decode_displacement(self, genes: FloatArray) -> FloatArray:
        """Return the change of the term parameters for `genes`, shape (parameter_count,)."""
        coordinates: FloatArray = 2 * genes[self._switch_count :] - 1
        return self._term_basis @ coordinates

    def _compute_loss(self, antecedents: Sequence[Antecedent], strengths: FloatArray) -> float:
        """Fit coefficients to `strengths`, shape (feature_count, row_count); return their loss."""
        training_set = self._training_set
        fit = fit_coefficients(
            training_set,
            strengths,
            training_set.regularization.compute_l2(antecedents),
            np.zeros((training_set.loss.score_count, len(strengths))),
            # Each class contributes its own convergence error.
            tolerance=max(0.05, 0.02 * training_set.loss.degrees_of_freedom),
            signs=training_set.constraints.compute_signs(self._model.variables, antecedents),
        )
        return fit.loss
