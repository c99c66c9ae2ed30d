"""The `boost` stage: gradient boosting of rules, followed by their compression.

Each round grows one rule, a condition at a time, on histograms of a new subsample of the rows. It
then takes a shrunken Newton step on that rule, computed from all training rows that it covers.
"""

import math
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.splitting import split_holdout
from fuzzyflow.data.table import Table
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.learn.coefficients import fit_coefficients, replace_rules
from fuzzyflow.learn.compression import RuleCoefficients, compress_boosted_rules
from fuzzyflow.learn.constraints import apply_constraints
from fuzzyflow.learn.feature_axis import FeatureAxis
from fuzzyflow.learn.histogram.binning import bin_column
from fuzzyflow.learn.histogram.candidates import SplitCandidate
from fuzzyflow.learn.histogram.conditions import (
    add_special_code_variables,
    prepare_linguistic_variables,
)
from fuzzyflow.learn.histogram.gain_kernels import build_gain_parameters
from fuzzyflow.learn.histogram.statistics import Coverage, pack_gradient_statistics
from fuzzyflow.learn.histogram.term_splitter import CandidateCondition, CandidateRule, Extension
from fuzzyflow.learn.histogram.threshold_splitter import ThresholdSplitter
from fuzzyflow.learn.hyperparameters import (
    BINOMIAL_BOOSTING,
    BOOSTING,
    COMPRESSION,
    MULTINOMIAL_BOOSTING,
    REGRESSION_BOOSTING,
    BoostingParameters,
)
from fuzzyflow.learn.losses import BinomialLoss, Loss, MultinomialLoss, SquaredError
from fuzzyflow.learn.training_set import build_training_set
from fuzzyflow.model.conditions import Antecedent, Condition
from fuzzyflow.model.inference import compute_degrees
from fuzzyflow.model.monotonicity import CONFLICTING_SIGN
from fuzzyflow.model.rule_base import RuleBase, make_empty_model
from fuzzyflow.options.rules import BoostOptions
from fuzzyflow.pipeline import StageContext

_SUBSAMPLE_OFFSET_COUNT = 10_000  # the subsamples that one array of random numbers provides
_MAX_STEP = 2  # the largest change of a raw prediction in one round
_MAX_COVERAGE_FRACTION = 0.98  # of its parent's weight sum, for a rule with one more condition
_BOOSTING_PARAMETERS: dict[type[Loss], BoostingParameters] = {
    BinomialLoss: BINOMIAL_BOOSTING,
    MultinomialLoss: MULTINOMIAL_BOOSTING,
    SquaredError: REGRESSION_BOOSTING,
}


@apply_constraints
def run_boost(options: BoostOptions, table: Table, context: StageContext) -> tuple[RuleBase, None]:
    """Return a model boosted with early stopping, continued on all rows, and compressed."""
    model = prepare_linguistic_variables(make_empty_model(table), table)
    model = add_special_code_variables(model, table)
    training_rows, validation_rows = _split_validation_rows(table, context.rng)
    training_set = build_training_set(table.take_rows(np.append(training_rows, validation_rows)))
    splitter = ThresholdSplitter(
        model.variables, training_set, BOOSTING.max_knot_count, BOOSTING.ramp_widths
    )
    booster = Booster(options, splitter, len(training_rows), context.rng)

    max_round_count = options.rounds or booster.parameters.max_round_count
    final_fraction = booster.parameters.final_round_fraction
    round_count = _run_with_early_stopping(
        booster, math.ceil(max_round_count / (1 + final_fraction)), context
    )
    validation_noise_scale = booster.estimate_validation_noise_scale()
    booster.training_row_count = table.row_count  # the final rounds include the validation rows
    booster.run_rounds(min(int(final_fraction * round_count), max_round_count - round_count))

    # Gains are compared with the errors on new rows, which exceed the training errors.
    variance_ratio = (validation_noise_scale / booster.training_set.noise_scale) ** 2
    rule_coefficients = _collect_rules(booster, options.penalty * variance_ratio)
    model = replace_rules(
        replace(model, variables=tuple(splitter.variables)),
        list(rule_coefficients)[FeatureAxis.RULES],
        np.array(list(rule_coefficients.values())).T,
        booster.training_set,
        extra_decimals=1,
    )
    return replace(model, rules=tuple(rule for rule in model.rules if any(rule.constants))), None


def _split_validation_rows(table: Table, rng: np.random.Generator) -> tuple[IntArray, IntArray]:
    """Return the indices of the training rows and of the validation rows, which may be none."""
    fraction = min(BOOSTING.validation_fraction, BOOSTING.max_validation_rows / table.row_count)
    try:
        return split_holdout(table, 1 - fraction, rng)
    except FuzzyflowError:  # too few rows or groups
        return np.arange(table.row_count), np.zeros(0, int)


def _run_with_early_stopping(booster: Booster, max_round_count: int, context: StageContext) -> int:
    """Boost until the validation loss stops decreasing, roll back, and return the rounds kept.

    The last round that is not significantly worse than the best one is kept, because the loss on a
    small validation set reaches its minimum long before the true loss does.
    """
    round_count = best_round = kept_round = 0
    best_losses, checkpoint = booster.compute_validation_losses(), booster.save_checkpoint()
    while (
        round_count < max_round_count
        and round_count <= 1.1 * best_round + booster.parameters.n_iter_no_change
    ):
        context.report_progress(f"boost: {round_count} rules")
        interval = min(BOOSTING.validation_interval, max_round_count - round_count)
        booster.run_rounds(interval)
        round_count += interval
        losses = booster.compute_validation_losses()
        if losses.sum() <= best_losses.sum() * (1 - BOOSTING.min_relative_improvement):
            best_round, best_losses = round_count, losses
        increases = losses - best_losses
        standard_error = (increases @ increases) ** 0.5
        if increases.sum() <= BOOSTING.standard_error_tolerance * standard_error:
            kept_round, checkpoint = round_count, booster.save_checkpoint()
    booster.restore_checkpoint(checkpoint)
    return kept_round


def _collect_rules(booster: Booster, penalty: float) -> RuleCoefficients:
    """Return the summed steps of the intercept and of each rule, compressed by `penalty`.

    Compression is skipped if `penalty` is 0, if there are too many rules, or under monotonic
    constraints, whose signs least squares would not preserve.
    """
    rule_coefficients: RuleCoefficients = {(): booster.initial_intercept}
    for rule, coefficients in booster.steps:
        antecedent = booster.materialize_rule(rule)
        rule_coefficients[antecedent] = rule_coefficients.get(antecedent, 0) + coefficients
    if (
        not penalty
        or booster.training_set.constraints.directions
        or len(rule_coefficients) > COMPRESSION.max_rule_count
    ):
        return rule_coefficients
    # A common prefix can often replace several rules, so prefixes are candidates too.
    prefixes = (rule[:length] for rule, _ in booster.steps for length in range(1, len(rule)))
    for rule_prefix in dict.fromkeys(prefixes):
        antecedent = booster.materialize_rule(rule_prefix)
        rule_coefficients.setdefault(antecedent, np.zeros_like(booster.initial_intercept))
    return compress_boosted_rules(
        booster.splitter.variables,
        rule_coefficients,
        booster.training_set,
        booster.raw_predictions,
        penalty * booster.parameters.condition_penalty,
        booster.rng,
    )


class BoostingStep(NamedTuple):
    """One update of the raw predictions: `coefficients` times the strength of `rule`."""

    rule: CandidateRule  # empty for the intercept
    coefficients: FloatArray  # shape (score_count,)


class Checkpoint(NamedTuple):
    """The state to which early stopping can roll a `Booster` back."""

    step_count: int
    raw_predictions: FloatArray


class Booster:
    """The state of boosting on the training set of `splitter`.

    Attributes
    ----------
    training_row_count : int
        This many leading rows are used for training, and the rest for validation.
    initial_intercept : ndarray of shape (score_count,)
    steps : list of BoostingStep
    raw_predictions : ndarray of shape (score_count, row_count)
    """

    def __init__(
        self,
        options: BoostOptions,
        splitter: ThresholdSplitter,
        training_row_count: int,
        rng: np.random.Generator,
    ) -> None:
        self.splitter, self.training_row_count, self.rng = splitter, training_row_count, rng
        self.training_set = training_set = splitter.training_set
        self.parameters = _BOOSTING_PARAMETERS[type(training_set.loss)]
        self._max_rule_length = options.length
        self._row_indices, self._unit_strengths = splitter.full_coverage
        row_count = len(self._row_indices)
        scaled_rate = (
            BOOSTING.base_learning_rate * (row_count / 5000) ** BOOSTING.learning_rate_exponent
        )
        self._learning_rate = options.rate or min(
            max(scaled_rate, self.parameters.min_learning_rate), BOOSTING.max_learning_rate
        )
        initial_coefficients = fit_coefficients(
            training_set,
            self._unit_strengths[None],
            training_set.regularization.compute_l2([]),
            np.zeros((training_set.loss.score_count, 1)),
        ).coefficients
        self.initial_intercept = initial_coefficients[:, FeatureAxis.INTERCEPT]
        self.steps: list[BoostingStep] = []
        self.raw_predictions: FloatArray = (
            initial_coefficients.astype(np.float32) * self._unit_strengths
        )
        self._uniform_draws = rng.random(row_count + _SUBSAMPLE_OFFSET_COUNT, np.float32)
        self._evaluation_columns = [
            bin_column(binned.column, BOOSTING.evaluation_knot_count, binned.knots.tolist())
            for binned in splitter.binned_table.columns
        ]
        self._condition_cache: dict[SplitCandidate, Condition] = {}
        # For each condition, the bin of each row and the degree in each bin.
        self._degree_cache: dict[CandidateCondition, tuple[IntArray, FloatArray]] = {}
        self._recompute_statistics()

    def run_rounds(self, round_count: int) -> None:
        """Run `round_count` rounds in batches, periodically updating the intercept as well."""
        for start in range(0, round_count, BOOSTING.batch_size):
            for rule in self._grow_rules(min(BOOSTING.batch_size, round_count - start)):
                self._update_statistics(self._take_newton_step(rule))
            if (start + BOOSTING.batch_size) % BOOSTING.validation_interval == 0:
                self._take_newton_step(())
                self._recompute_statistics()

    def compute_validation_losses(self) -> FloatArray:
        """Return each validation row's loss at the initial dispersion, comparable across rounds."""
        row_indices = self._row_indices[self.training_row_count :]
        validation_set = self.splitter.training_set.take_rows(row_indices)
        offset = 0 if validation_set.offset is None else validation_set.offset
        raw_predictions = self.raw_predictions[:, self.training_row_count :] + offset
        losses, _ = validation_set.loss.compute_pointwise_loss(
            validation_set.y_true, raw_predictions
        )
        return validation_set.sample_weight * losses

    def estimate_validation_noise_scale(self) -> float:
        """Return `TrainingSet.noise_scale` on the validation rows, or on all if there are none."""
        row_indices = self._row_indices[self.training_row_count :]
        if not len(row_indices):
            return self.training_set.noise_scale
        validation_set = self.training_set.take_rows(row_indices)
        predictions = validation_set.compute_predictions(self.raw_predictions[:, row_indices])
        return validation_set.fit_dispersion(predictions).noise_scale

    def save_checkpoint(self) -> Checkpoint:
        return Checkpoint(len(self.steps), self.raw_predictions.copy())

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Discard the steps that were taken after `checkpoint`."""
        del self.steps[checkpoint.step_count :]
        self.raw_predictions = checkpoint.raw_predictions
        self._recompute_statistics()

    def materialize_rule(self, rule: CandidateRule) -> Antecedent:
        """Return `rule` in canonical order, with each split candidate converted to a condition."""
        return self.splitter.sort_conditions(map(self._materialize_condition, rule))

    def _grow_rules(self, rule_count: int) -> list[CandidateRule]:
        """Return up to `rule_count` new rules, each extended while that increases its gain enough.

        The rules grow in lockstep, so that they share kernel calls.
        """
        prefixes = [self._draw_rule_prefix() for _ in range(rule_count)]
        rules, min_gains = list(prefixes), [-np.inf] * rule_count
        # Rules with no prefix get their own subsamples, since on a shared one they would be equal.
        shared_subsample = self._draw_subsample()
        coverages = {  # of the rules that are still growing, by index
            index: reduce(self._restrict_coverage, rule_prefix, shared_subsample)
            if rule_prefix
            else self._draw_subsample()
            for index, rule_prefix in enumerate(prefixes)
        }
        while indices := [index for index in coverages if self._can_extend(rules[index])]:
            extensions = self._find_best_extensions(
                [rules[index] for index in indices], [coverages[index] for index in indices]
            )
            parent_coverages, coverages = coverages, {}
            for index, rule_extensions in zip(indices, extensions, strict=True):
                for gain, condition in rule_extensions:
                    if gain >= min_gains[index]:
                        rules[index] = (*rules[index], condition)
                        coverages[index] = self._restrict_coverage(
                            parent_coverages[index], condition
                        )
                        min_gains[index] = (
                            BOOSTING.min_gain_ratio * gain
                            + BOOSTING.min_gain_increase * self._noise_gain
                        )
        return [rule for rule, prefix in zip(rules, prefixes, strict=True) if rule != prefix]

    def _can_extend(self, rule: CandidateRule) -> bool:
        return (
            len(rule) < self._max_rule_length
            and bool(self.splitter.binned_table.columns)
            and self.splitter.compute_sign(rule) != CONFLICTING_SIGN
        )

    def _draw_rule_prefix(self) -> CandidateRule:
        """Return the first conditions of a random earlier rule, or no conditions.

        Greedy growth would not select such a prefix again, since it has no gain left by itself.
        """
        if not self.steps or self.rng.random() > BOOSTING.prefix_probability:
            return ()
        earlier_rule = self.steps[self.rng.integers(len(self.steps))].rule
        length = int(self.rng.integers(BOOSTING.max_prefix_length)) + 1
        return earlier_rule[: min(length, self._max_rule_length - 1)]

    def _draw_subsample(self) -> Coverage:
        """Return a random subsample of the training rows, with strengths of 1."""
        row_count = self.training_row_count
        fraction = min(BOOSTING.subsample_fraction, BOOSTING.max_subsample_rows / row_count)
        offset = self.rng.integers(len(self._uniform_draws) - row_count + 1)
        is_drawn = self._uniform_draws[offset : offset + row_count] < fraction
        row_indices = is_drawn.nonzero()[0].astype(np.uint32)
        return Coverage(row_indices, self._unit_strengths[: len(row_indices)])

    def _find_best_extensions(
        self, rules: list[CandidateRule], coverages: list[Coverage]
    ) -> list[list[Extension]]:
        """Return a list with the best extension, if there is one, for each of `rules`."""
        binned_table, layout = self.splitter.binned_table, self._statistics.layout
        histograms = binned_table.build_histograms(coverages, [self._statistics] * len(rules))
        weight_sums = binned_table.compute_totals(histograms)[:, layout.weight]
        # A boosting step refits neither the intercept nor the parent.
        inverse_hessians = np.zeros((len(rules), layout.score_count))
        gain_parameters = build_gain_parameters(
            inverse_hessians,
            inverse_hessians,
            [self.parameters.l2_regularization] * len(rules),
            weight_sums,
            _MAX_COVERAGE_FRACTION * weight_sums,
            list(map(self.splitter.compute_sign, rules)),
        )
        penalty_scale = self.parameters.selection_penalty_scale * self._noise_gain
        return self.splitter.find_extensions(
            rules, histograms, gain_parameters, penalty_scale, max_count=1
        )

    def _take_newton_step(self, rule: CandidateRule) -> IntArray:
        """Append a step on `rule`, and return the rows whose raw predictions it changes."""
        row_indices, strengths = reduce(self._restrict_coverage, rule, self.splitter.full_coverage)
        row_indices = row_indices.astype(np.intp)  # numpy would otherwise convert at each use
        training_count = row_indices.searchsorted(self.training_row_count)
        statistics = self._statistics.take_rows(row_indices[:training_count])
        training_strengths = strengths[:training_count]
        newton_step = -(training_strengths @ statistics.gradients) / (
            training_strengths**2 @ statistics.hessians + self.parameters.l2_regularization
        )
        coefficients = (self._learning_rate * newton_step).clip(-_MAX_STEP, _MAX_STEP)
        if self.splitter.compute_sign(rule) * newton_step[0] < 0:
            coefficients *= 0  # the step would violate a monotonic constraint
        self.steps.append(BoostingStep(rule, coefficients))
        for raw_scores, coefficient in zip(self.raw_predictions, coefficients, strict=True):
            np.add.at(raw_scores, row_indices, coefficient * strengths)
        return row_indices

    def _update_statistics(self, row_indices: IntArray) -> None:
        """Recompute the gradient statistics at `row_indices` only."""
        subset = self.training_set.take_rows(row_indices)
        raw_predictions = self.raw_predictions.take(row_indices, axis=1)
        _, gradients, predictions = subset.compute_loss_and_gradient(raw_predictions)
        hessians = subset.compute_hessians(predictions)
        statistics = pack_gradient_statistics(gradients, hessians, subset.sample_weight)
        self._statistics.put_rows(row_indices, statistics)

    def _recompute_statistics(self) -> None:
        """Refit the dispersion, and recompute the gradient statistics of all rows."""
        _, gradients, predictions = self.training_set.compute_loss_and_gradient(
            self.raw_predictions
        )
        if (refitted := self.training_set.fit_dispersion(predictions)) is not self.training_set:
            self.training_set = refitted
            _, gradients, _ = refitted.compute_loss_and_gradient(self.raw_predictions)
        hessians = self.training_set.compute_hessians(predictions)
        sample_weight = self.training_set.sample_weight
        self._statistics = pack_gradient_statistics(gradients, hessians, sample_weight)
        # The expected gain of a rule on pure noise, relative to that under a calibrated model.
        self._noise_gain = float(
            (gradients[:, : self.training_row_count] ** 2).sum()
            / (hessians[:, : self.training_row_count].sum() + 1e-9)
        )

    def _restrict_coverage(self, coverage: Coverage, condition: CandidateCondition) -> Coverage:
        """Return `coverage` restricted by the rounded form of `condition`.

        Later rules thereby compensate for the rounding.
        """
        if (binned_degrees := self._degree_cache.get(condition)) is None:
            binned = self._evaluation_columns[self.splitter.get_column_index(condition)]
            conditions = [self._materialize_condition(condition)]
            variables = self.splitter.variables
            bin_degrees = compute_degrees(variables, conditions, binned.bin_table, np.float32)[0]
            binned_degrees = self._degree_cache[condition] = binned.bin_indices, bin_degrees
        return coverage.apply_condition(*binned_degrees)

    def _materialize_condition(self, candidate: CandidateCondition) -> Condition:
        """Return `candidate` as a condition on one of the splitter's variables."""
        if isinstance(candidate, Condition):
            return candidate
        if candidate not in self._condition_cache:
            spec = self.splitter.get_condition_spec(candidate)
            self._condition_cache[candidate] = self.splitter.register_condition(spec)
        return self._condition_cache[candidate]
