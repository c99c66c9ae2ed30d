"""Empirically tuned constants of the learners. Each group states what it was tuned on.

docs/benchmarks.md lists the "suite" and "field" tables. Penalties are in units of log likelihood.
"""

from typing import NamedTuple


class ComplexityPenalties(NamedTuple):
    """The decrease in loss that each element of a model must achieve.

    Tuned on the suite and field tables, for accuracy and model size.
    """

    main_effect: float = 0.5
    main_effect_condition: float = 1.1  # for each further condition that a large set counts as
    pair: float = 5.2  # for an interaction of two conditions
    additional_condition: float = 1.6  # for each further condition of an interaction
    rule_limit_factor: float = 0.2  # multiplies the last two once `rules=` is reached
    first_rule: float = 2.0  # tuned on pure noise
    column: float = 1.0  # times the logarithm of the number of ways to select the model's columns
    competing_class: float = 0.9  # for each rule and each probable class after the second
    move: float = 0.1  # a change of the rules must lower the penalized loss by this much
    # For a threshold, unless it connects breakpoints of named terms: in boosting, then in search.
    threshold: float = 5.0
    search_threshold: float = 1.5
    # Replaces `search_threshold` on few rows, where classes often separate by chance.
    classification_threshold: float = 7.0
    crisp_threshold: float = 1.5  # relative to a soft threshold at the same position
    category: float = 1.0  # times the logarithm of the number of category sets of that size
    # In the search, a large set's penalties total at most this much per category of its column.
    # That does not lower its selection penalty below `min_set_limit`.
    per_category_limit: float = 0.5
    min_set_limit: float = 30.0
    set_condition: float = 1.1  # when a histogram is scanned, for each condition that a set adds
    unordered_member: float = 1.5  # for each member of a set of numbers or of ordinal categories
    # For a coefficient that opposes the target mean of the rule's rows, relative to all rows.
    main_effect_conflict: float = 1.0
    binary_main_effect_conflict: float = 5.5
    interaction_conflict: float = 2.0
    condition_conflict: float = 0.6  # the same, relative to the rows that one condition excludes
    class_coefficient: float = 0.2  # for each class that a rule's consequent names
    nfhb_split: float = 1.8
    # On a large table, a significant gain can be too small to justify a longer model. Above
    # `reference_row_count`, all penalties therefore grow with this power of the row count.
    reference_row_count: int = 500
    row_count_exponent: float = 0.35
    class_count_exponent: float = 0.25  # they also grow with this power of the class count minus 1
    tolerance_unit: float = (
        1.5  # a penalty of this size is at least `tolerance` of the initial loss
    )


class L2Regularization(NamedTuple):
    """L2 regularization of consequent coefficients. Tuned on the suite tables, for log loss."""

    intercept: float = 0.01  # keeps the raw score of a class with no rows finite
    binomial_per_condition: float = 0.3
    multinomial_per_condition: float = 0.05
    regression_per_condition: float = 4.0  # for a standardized target; tuned on regression tables
    nfhb_node_factor: float = 0.3  # multiplies the regularization of a single-condition rule
    slope: float = 1.0  # for inputs with a standard deviation of 1
    grid: float = 1.0


class SearchParameters(NamedTuple):
    """Limits of the rule search. Tuned on the suite and field tables, for accuracy and time."""

    # By default the maximum rule count is `rules_per_score` per raw score, within these bounds.
    default_rule_count_bounds: tuple[int, int] = (40, 80)
    rules_per_score: float = 3.1

    # The schedule. Gains are in units of the scale of the penalties.
    max_main_effect_rounds: int = 3  # before the first interaction
    max_interaction_rounds: int = 8  # for pairs, and again for longer rules
    negligible_gain: float = 1.0  # a round that gains less is the last
    refit_tolerance: float = 0.02
    # A step is repeated if its gain is `max_shortfall` below this fraction of the predicted gain.
    min_realized_fraction: float = 0.4
    max_shortfall: float = 0.5
    # Once `rules=` is reached, the search exceeds it by each of these fractions in turn.
    excess_rule_factors: tuple[float, ...] = (1.0, 0.6, 0.3)
    max_excess_rules: int = 20
    max_residual: float = 4.0  # in standard deviations; a larger residual has no more influence

    # Main effects.
    max_rules_per_column: int = 10
    max_new_columns: int = 32  # unused columns that the first round evaluates exactly
    later_new_columns: int = 8  # the same for each later round
    max_set_cut_count: int = 32  # positions among the sorted categories at which a set may end
    category_shrinkage: float = 2.0  # the gain at which a category's effect is halved for sorting

    # A threshold is the median of the alternatives, each weighted by exp(gain / temperature).
    main_effect_temperature: float = 1.0
    interaction_temperature: float = 1.3
    min_medoid_likelihood: float = 0.2  # of the selected alternative, relative to the best

    # Interactions.
    coarse_split_count: int = 3  # per column
    max_repeated_parents: int = 16  # rules that are extended again after the first round
    children_per_parent: int = 4
    screening_penalty_factor: float = 0.3  # histogram gains are underestimates
    min_screened_fraction: float = 0.15  # of the best histogram gain, for an exact evaluation
    beam_width: int = 6
    max_group_count: int = 16  # combinations of columns that a round evaluates exactly
    extensions_per_group: int = 3
    max_additions_per_round: int = 8
    min_relative_gain: float = 0.55  # of the highest gain of a round, to add a rule in it
    gain_slack: float = 0.5  # a rule is refined if it misses by less than this fraction of `pair`

    # Crisp thresholds.
    max_crisp_width: int = 4  # in knots; a ramp no wider is compared with a crisp threshold
    rows_per_exact_condition: int = 100  # with fewer, an exact fit may be due to chance

    # Sampling.
    row_count_bounds: tuple[int, int] = (5_000, 50_000)
    max_sample_values: int = 1_200_000  # rows × columns
    max_sample_scores: int = 300_000  # rows × raw scores
    max_cached_strengths: int = 20_000_000

    # Binning and split candidates.
    max_knot_count: int = 40  # per column; also limited to the square root of the row count
    min_knot_count: int = 8
    max_knot_scores: int = 320  # knots × raw scores, within those two bounds
    fixed_term_knot_count: int = 128  # with fixed terms, where knots only approximate the values
    # Each ramp width in knots, with the stride between the knots at which it may start.
    ramp_widths: tuple[tuple[int, int], ...] = (
        (1, 1),
        (2, 1),
        (4, 1),
        (6, 1),
        (8, 2),
        (12, 2),
        (18, 4),
        (26, 4),
        (38, 4),
    )
    max_code_count: int = 32  # a column with no more distinct integers may hold unordered codes
    unordered_gain_factor: float = 0.6  # multiplies the gain of a set on an ordered column
    spike_ratio: float = 4.0  # a number this much more frequent than its neighbors may be a code
    # A set of more than `large_set_size` members must gain this multiple of a smaller set's gain.
    large_set_size: int = 12
    large_set_gain_ratio: float = 3.0
    min_missing_count: int = 20  # per column, for rules to learn the effect of a missing value


class SharedBoostingParameters(NamedTuple):
    """Boosting parameters for every loss.

    Tuned on the first fold of the field and regression tables, for accuracy and time.
    """

    subsample_fraction: float = 0.75  # of the training rows, for growing one rule
    max_subsample_rows: int = 30_000
    validation_fraction: float = 0.15
    max_validation_rows: int = 8_000
    batch_size: int = 5  # rules that are grown together
    validation_interval: int = 10  # in rounds; a multiple of `batch_size`
    min_relative_improvement: float = 3e-4  # of the validation loss
    # A later round is kept if its validation loss is within this many standard errors of the best.
    standard_error_tolerance: float = 0.5
    # In `average`, the weight of the model fitted on all rows, relative to all subsample models
    # together, when the row count reaches `long`.
    full_table_model_weight: float = 2.0

    base_learning_rate: float = 0.25  # at 5,000 rows
    learning_rate_exponent: float = 0.3  # the rate grows with this power of the row count
    max_learning_rate: float = 0.5

    # A condition is appended if it raises the gain to `min_gain_ratio * gain + min_gain_increase`.
    min_gain_ratio: float = 1.1
    min_gain_increase: float = 0.5
    prefix_probability: float = 0.6  # that a rule starts with a prefix of an earlier rule
    max_prefix_length: int = 3
    evaluation_knot_count: int = 1_000  # for evaluating a rule once it is selected
    max_knot_count: int = 128
    ramp_widths: tuple[tuple[int, int], ...] = (  # as in `SearchParameters`
        (1, 1),
        (2, 2),
        (4, 2),
        (8, 4),
        (16, 8),
        (32, 16),
        (64, 16),
    )


class BoostingParameters(NamedTuple):
    """Boosting parameters that depend on the loss. Tuned like `SharedBoostingParameters`."""

    max_round_count: int  # the default of `rounds`
    l2_regularization: float  # of each Newton step
    min_learning_rate: float
    selection_penalty_scale: float  # multiplies the penalties on thresholds and sets
    n_iter_no_change: int  # early stopping waits this many rounds, plus 10% of the best round
    final_round_fraction: float  # extra rounds on all rows, as a fraction of the validated rounds
    condition_penalty: float  # for each condition that compression keeps


class CompressionParameters(NamedTuple):
    """Compression of boosted rules.

    Tuned on the first fold of the field tables, for log loss, model size and time.
    """

    max_rule_count: int = 5_000  # more rules are left uncompressed, to bound memory
    # Both are multiples of the mean hessian per row.
    l2_regularization: float = 8.0
    proximal_penalty: float = 300.0  # in the final refit, toward the least-squares coefficients
    temperature: float = 3.0  # divides the raw predictions whose hessians weight the rows
    sketch_width_bounds: tuple[int, int] = (500, 5_000)
    sketch_columns_per_rule: float = 1.5
    rows_per_sketch_column: int = 6
    max_iterations: int = 2  # of the final refit
    tolerance_per_rule: float = 0.005  # of the final refit


class SampleSizes(NamedTuple):
    """How many rows of a large table a stage uses. Tuned on benchmarks/large.py, for time."""

    polish_row_bounds: tuple[int, int] = (20_000, 60_000)  # these clip row_count / 5
    nfhb_rows: int = 16_000
    pruning_rows: int = 4_000  # for pruning the model of `average`
    clustering_rows: int = 2_000
    max_fitness_values: int = 8_000  # rows × outputs on which `evolve` scores one individual
    min_row_count: int = 1_000
    max_final_fit_matrix_size: int = 250_000_000  # rows × rules in the final coefficient fit
    max_matrix_size: int = 30_000_000  # elements in any other matrix of degrees or strengths


class CategoryLimits(NamedTuple):
    """How many of a column's most frequent categories are used.

    Tuned on a generated column of 1,000 categories, for time.
    """

    max_terms: int = 24  # categories that get a term from `quantiles` and `nfhb`
    max_candidate_terms: int = 48  # terms that a rule may test
    max_network_inputs: int = 100
    max_sklearn_categories: int = 255  # the limit of scikit-learn's gradient boosting


PENALTIES = ComplexityPenalties()
L2_REGULARIZATION = L2Regularization()
SEARCH = SearchParameters()
BOOSTING = SharedBoostingParameters()
BINOMIAL_BOOSTING = BoostingParameters(
    max_round_count=1800,
    l2_regularization=1.0,
    min_learning_rate=0.0,
    selection_penalty_scale=0.25,
    n_iter_no_change=80,
    final_round_fraction=0.35,
    condition_penalty=0.02,
)
MULTINOMIAL_BOOSTING = BINOMIAL_BOOSTING._replace(l2_regularization=0.2)
# Squared error overfits slowly, since it cannot become overconfident, so it gets more rounds.
REGRESSION_BOOSTING = BoostingParameters(
    max_round_count=5000,
    l2_regularization=10.0,
    min_learning_rate=0.22,
    selection_penalty_scale=0.12,
    n_iter_no_change=600,
    final_round_fraction=0.6,
    condition_penalty=0.005,
)
COMPRESSION = CompressionParameters()
SAMPLE_SIZES = SampleSizes()
CATEGORY_LIMITS = CategoryLimits()
