"""Diagnostics of rules on a labeled table: their loss reduction, and contradictions by the data."""

from collections.abc import Sequence

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.table import Table
from fuzzyflow.learn.lbfgs import minimize_lbfgs
from fuzzyflow.learn.losses import select_loss
from fuzzyflow.model.inference import compute_firing_strengths, compute_raw_predictions
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import Rule

_CONTRADICTION_Z_SCORE = 2.0  # standard errors below 0 at which a covariance is significant
_MAX_REFIT_VALUES = 100_000  # rows × outputs
_MAX_REFIT_ITERATIONS, _REFIT_TOLERANCE = 40, 1e-5


def compute_gain_fractions(
    model: RuleBase, table: Table, rule_counts: Sequence[int]
) -> list[float]:
    """Return, for each n in `rule_counts`, the fraction of the gain due to the first n rules.

    The gain is the reduction in loss on `table` from a constant prediction. Rules can offset each
    other, so the first n are rescaled to fit best without the rest. The fractions therefore never
    decrease along the ascending `rule_counts`. The result is empty if `model` has no gain.
    """
    table = table.replace_output_spec(model.output_spec)
    max_row_count = _MAX_REFIT_VALUES // len(model.intercept)
    if table.row_count > max_row_count:
        table = table.take_rows(
            np.random.default_rng(0).permutation(table.row_count)[:max_row_count]
        )
    target, loss = table.target, select_loss(model.output_spec)
    center, scale = target.center_and_scale
    y_true = ((target.to_matrix() - center) / scale)[-loss.score_count :]
    weights = target.fit_weights / table.row_count
    rules = model.rules[: max(rule_counts)]
    strengths = compute_firing_strengths(
        model.variables, [rule.conditions for rule in rules], table
    )
    strengths = strengths - (strengths @ weights)[:, None]
    strengths /= np.sqrt(strengths**2 @ weights)[:, None] + 1e-12
    directions = loss.encode_outputs(np.array(list(map(normalize_constants, rules))).T)

    def compute_loss_and_gradient(parameters: FloatArray) -> tuple[float, FloatArray]:
        """Evaluate the intercepts, followed by a factor for each of the first rules."""
        intercepts, factors = np.split(parameters, [loss.score_count])
        used = slice(len(factors))
        scores = intercepts[:, None] + (directions[:, used] * factors) @ strengths[used]
        value, gradients, _ = loss.compute_loss_and_gradient(y_true, scores, weights)
        factor_gradients = (gradients @ strengths[used].T * directions[:, used]).sum(axis=0)
        return value, np.append(gradients.sum(axis=1), factor_gradients)

    parameters: FloatArray = np.zeros(0)
    losses: list[float] = []
    for rule_count in (0, *rule_counts):  # each fit starts from the previous one
        parameters = np.pad(parameters, (0, loss.score_count + rule_count - len(parameters)))
        tolerance = _REFIT_TOLERANCE * (losses[0] if losses else _REFIT_TOLERANCE)
        parameters = minimize_lbfgs(
            compute_loss_and_gradient, parameters, np.copy, _MAX_REFIT_ITERATIONS, tolerance
        )
        losses.append(compute_loss_and_gradient(parameters)[0])
    model_scores = loss.encode_outputs((compute_raw_predictions(model, table).T - center) / scale)
    model_loss, _, _ = loss.compute_loss_and_gradient(y_true, model_scores, weights)
    if not model_loss < losses[0]:
        return []
    # The rescaled rules have no penalty, so they can fit better than the whole model.
    return [min((losses[0] - value) / (losses[0] - model_loss), 1.0) for value in losses[1:]]


def find_contradicted_rules(model: RuleBase, table: Table) -> list[int]:
    """Return the indices of the locked rules that the labels of `table` contradict.

    A rule is contradicted if its firing strength has a significantly negative covariance with the
    target, projected onto the direction of its consequent.
    """
    locked_indices = [index for index, rule in enumerate(model.rules) if rule.locked]
    antecedents = [model.rules[index].conditions for index in locked_indices]
    strengths = compute_firing_strengths(model.variables, antecedents, table)
    target = table.target
    _, scale = target.center_and_scale
    residuals = (target.to_matrix() - target.mean[:, None]) / scale
    contradicted_indices = []
    for rule_index, rule_strengths in zip(locked_indices, strengths, strict=True):
        projections = normalize_constants(model.rules[rule_index]) @ residuals * target.fit_weights
        deviations = rule_strengths - rule_strengths @ target.fit_weights / table.row_count
        standard_error = np.sqrt(np.mean(projections**2) * (deviations @ deviations))
        if projections @ deviations < -_CONTRADICTION_Z_SCORE * standard_error:
            contradicted_indices.append(rule_index)
    return contradicted_indices


def normalize_constants(rule: Rule) -> FloatArray:
    """Return the constants of `rule`, centered if there are several, with maximum magnitude 1."""
    constants: FloatArray = np.array(rule.constants)
    if len(constants) > 1:
        constants -= constants.mean()
    return constants / (float(np.abs(constants).max()) or 1)
