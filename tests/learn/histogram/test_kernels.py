"""The histogram kernels, against direct sums over the rows."""

from itertools import combinations

import numpy as np
import pytest
from helpers import fit_model, load_sample_table, make_table
from sklearn.linear_model import Ridge

from fuzzyflow.learn.histogram.binning import BinnedTable, bin_column
from fuzzyflow.learn.histogram.candidates import RampGrid
from fuzzyflow.learn.histogram.gain_kernels import build_gain_parameters, compute_split_gain
from fuzzyflow.learn.histogram.layout import get_histogram_layout
from fuzzyflow.learn.histogram.statistics import (
    StrengthMatrixCache,
    build_full_coverage,
    build_strength_matrix,
    compute_rule_products,
    pack_gradient_statistics,
)
from fuzzyflow.learn.histogram.term_splitter import FixedTermSplitter
from fuzzyflow.learn.histogram.threshold_splitter import ThresholdSplitter
from fuzzyflow.learn.training_set import build_training_set
from fuzzyflow.model.inference import compute_degrees

L2_REGULARIZATION = 0.4


def build_coverage(strengths):
    full_coverage = build_full_coverage(len(strengths))
    return full_coverage.apply_condition(full_coverage.row_indices, strengths)


class RandomParent:
    """A parent rule with random strengths, sample weights, gradients and hessians."""

    def __init__(self, row_count, score_count, seed):
        rng = np.random.default_rng(seed)
        self.strengths, self.sample_weight = rng.uniform(0.1, 1, (2, row_count)).astype(np.float32)
        self.gradients = rng.normal(size=(row_count, score_count)).astype(np.float32)
        self.hessians = rng.random((row_count, score_count), np.float32)
        inverse_hessians = 1 / self.hessians.sum(axis=0)[None]
        weight_sums = np.array([self.strengths @ self.sample_weight])
        self.gain_parameters = build_gain_parameters(
            inverse_hessians, 0 * inverse_hessians, [L2_REGULARIZATION], weight_sums, [np.inf], [0]
        )

    @property
    def statistics(self):
        return pack_gradient_statistics(self.gradients.T, self.hessians.T, self.sample_weight)

    def build_histograms(self, binned_table):
        return binned_table.build_histograms([build_coverage(self.strengths)], [self.statistics])

    def compute_expected_sums(self, degrees):
        """Return the histogram fields of the parent extended by a condition with `degrees`."""
        child_strengths = self.strengths * degrees
        return np.concatenate(
            [
                child_strengths @ self.gradients,
                child_strengths @ self.hessians,
                self.strengths * child_strengths @ self.hessians,
                [child_strengths @ self.sample_weight],
            ]
        )

    def compute_expected_gain(self, degrees):
        """Return the gain of extending the parent by a condition with `degrees`."""
        child_strengths = self.strengths * degrees
        explained_hessians = (child_strengths @ self.hessians) ** 2 / self.hessians.sum(axis=0)
        residual_hessians = child_strengths**2 @ self.hessians - explained_hessians
        gradient_sums = child_strengths @ self.gradients
        return 0.5 * (gradient_sums**2 / (residual_hessians + L2_REGULARIZATION)).sum()


@pytest.mark.parametrize("knot_count", [0, 1, 2, 7, 8, 31])
def test_number_is_assigned_to_the_bin_of_its_nearest_knot(knot_count):
    numbers = np.random.default_rng(knot_count).normal(size=100 * knot_count)
    values = np.append(numbers, [np.nan, np.nan, 0])  # the 0 makes an empty column numeric
    column = make_table({"x": values}, np.arange(len(values)) % 2).columns[0]
    binned = bin_column(column.take_rows(slice(-1)), knot_count)
    assert (binned.bin_indices[-2:] == len(binned.knots)).all()
    for number, bin_index in zip(numbers, binned.bin_indices[:-2], strict=True):
        assert bin_index == np.abs(binned.knots - number).argmin()


@pytest.mark.parametrize("score_count", [1, 3, 7])
def test_histogram_fields_equal_row_sums(score_count):
    table = load_sample_table("heart")
    parent = RandomParent(table.row_count, score_count, seed=0)
    binned_table = BinnedTable([bin_column(table.columns[0], 8)], table.row_count)
    (totals,) = binned_table.compute_totals(parent.build_histograms(binned_table))
    layout, strengths = get_histogram_layout(score_count), parent.strengths
    np.testing.assert_allclose(totals[layout.gradient], strengths @ parent.gradients, atol=1e-4)
    np.testing.assert_allclose(totals[layout.hessian], strengths @ parent.hessians, rtol=1e-5)
    np.testing.assert_allclose(totals[layout.hessian_q2], strengths**2 @ parent.hessians, rtol=1e-5)
    assert totals[layout.weight] == pytest.approx(strengths @ parent.sample_weight, rel=1e-5)


@pytest.mark.parametrize("score_count", [1, 3, 7])
def test_condition_sums_equal_row_sums(score_count):
    # With 120 distinct rows, each value has its own bin.
    table = load_sample_table("heart").take_rows(np.arange(5000) % 120)
    variables = fit_model("discretize -> membership -> sugeno(method=grid)", table).variables
    splitter = FixedTermSplitter(variables, build_training_set(table))
    parent, pool = RandomParent(5000, score_count, seed=0), splitter.condition_pool
    (sums,), (squared_sums,) = pool.compute_sums(parent.build_histograms(splitter.binned_table))
    degrees = compute_degrees(variables, pool.conditions, table)
    for actual, row_factors in ((sums, degrees), (squared_sums, degrees**2)):
        expected = list(map(parent.compute_expected_sums, row_factors))
        np.testing.assert_allclose(actual[:, : 3 * score_count + 1], expected, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("score_count", [1, 3])
def test_rule_products_equal_row_sums(score_count):
    parent, rng = RandomParent(5000, score_count, seed=0), np.random.default_rng(0)
    strengths = rng.normal(size=(20, 5000)).clip(0, 1).round(2).astype(np.float32)
    strengths[0] = 1
    cache = StrengthMatrixCache()
    for rules in ([0, 1, 2], [0, 2, 5, 6], range(18), [0, 19, 3]):
        matrix, columns = cache.update_rules(rules, lambda rule: build_coverage(strengths[rule]))
        cross_hessians, gradient_sums, hessian_sums = compute_rule_products(
            list(map(build_coverage, strengths)), matrix, parent.statistics
        )
        expected = np.einsum(
            "nk,rn,cn->krc", parent.hessians, strengths[rules], strengths.astype(float)
        )
        np.testing.assert_allclose(cross_hessians[:, columns], expected, rtol=1e-4)
    np.testing.assert_allclose(gradient_sums.T, strengths @ parent.gradients, atol=1e-3)
    np.testing.assert_allclose(hessian_sums.T, strengths**2 @ parent.hessians, rtol=1e-5)


@pytest.mark.parametrize("score_count", [1, 9])
def test_rule_products_by_bin_equal_row_sums(score_count):
    parent, rng = RandomParent(3000, score_count, seed=0), np.random.default_rng(0)
    strengths = rng.normal(size=(3, 3000)).clip(0, 1).round(2).astype(np.float32)
    bin_indices = rng.integers(5, size=3000, dtype=np.uint32)
    coverages = list(map(build_coverage, strengths))
    products = compute_rule_products(
        coverages[:1], build_strength_matrix(coverages, 3000), parent.statistics, bin_indices, 5
    )
    in_bin = strengths[0] * (bin_indices == np.arange(5)[:, None])
    expected = np.einsum("nk,rn,bn->krb", parent.hessians, strengths, in_bin.astype(float))
    np.testing.assert_allclose(products.cross_hessians[:, :3], expected, rtol=1e-4)


def test_split_gain_equals_the_decrease_in_least_squares_loss():
    rng = np.random.default_rng(0)
    strengths, y_true = rng.random((4, 100)), rng.normal(size=100)
    y_true -= y_true.mean()  # the intercept is fitted already
    gains = compute_split_gain(
        -strengths @ y_true,
        (strengths**2).sum(axis=1),
        strengths.sum(axis=1) ** 2 / 100,
        L2_REGULARIZATION,
    )
    for feature, gain in zip(strengths[:, :, None], gains, strict=True):
        ridge = Ridge(L2_REGULARIZATION).fit(feature, y_true)
        errors = ridge.predict(feature) - y_true
        penalized_loss = 0.5 * (errors @ errors + L2_REGULARIZATION * ridge.coef_[0] ** 2)
        assert gain == pytest.approx(0.5 * y_true @ y_true - penalized_loss)


@pytest.mark.parametrize("scale", [1.0, 1e-300, 1e100])
@pytest.mark.parametrize(
    ("score_count", "anchors"), [(1, []), (3, []), (1, [0, 2, 7]), (3, [1, 4, 8])]
)
def test_best_ramps_match_exhaustive_search(score_count, anchors, scale):
    rng = np.random.default_rng(score_count)
    knots = scale * np.array([-1e9, 0, 1, 2.5, 3, 7, 8, 20, 99999])
    values = np.where(rng.random((2, 300)) < 0.1, np.nan, rng.choice(knots, (2, 300)))
    columns = make_table({"a": values[0], "b": values[1]}, np.arange(300) % 2).columns
    binned_table = BinnedTable([bin_column(column, 64) for column in columns], 300)
    parent = RandomParent(300, score_count, seed=1)
    parent.gradients += np.nan_to_num(values[1, :, None] / scale).clip(0, 20) / 10 - 0.5
    # With anchors, a prohibitive penalty leaves only the ramps between them.
    max_width, penalty = (1, 1e6) if anchors else (8, 0)
    ramp_widths = [(width, 1) for width in range(1, max_width + 1)]
    anchor_mask = np.isin(np.arange(20) % 10, anchors)
    grid = RampGrid(binned_table, np.array([9, 9]), anchor_mask, np.zeros(2, int), ramp_widths)
    (gains,), (ramp_bins,) = grid.find_best_ramps(
        parent.build_histograms(binned_table), parent.gain_parameters, penalty
    )
    for column, side in np.ndindex(2, 2):
        expected_gains = {}
        for low, high in combinations(anchors or range(9), 2):
            degrees = np.interp(
                values[column] / scale, knots[[low, high]] / scale, [1 - side, side]
            )
            expected_gains[low, high] = parent.compute_expected_gain(np.nan_to_num(degrees))
        gain = gains[column, side]
        assert gain == pytest.approx(max(expected_gains.values()), rel=1e-3)
        assert expected_gains[tuple(ramp_bins[column, side])] == pytest.approx(gain, rel=1e-3)


def test_best_category_set_has_the_planted_members_and_exact_gain():
    codes = np.random.default_rng(0).integers(10, size=2000)
    table = make_table({"s": [f"s{code}" for code in codes]}, codes % 2)
    variables = fit_model("quantiles -> sugeno(method=grid)", table).variables
    splitter = ThresholdSplitter(variables, build_training_set(table))
    parent, is_member = RandomParent(2000, 1, seed=2), np.isin(codes, [1, 4, 8])
    parent.gradients += is_member[:, None] - np.float32(is_member.mean())
    histograms = parent.build_histograms(splitter.binned_table)
    (extensions,) = splitter.find_extensions([()], histograms, parent.gain_parameters, 1.0, 2)
    gain, candidate = next(extension for extension in extensions if extension[1].kind == "in")
    (binned,) = splitter.binned_table.columns
    assert (np.isin(binned.bin_indices, candidate.bins) == is_member).all()
    expected = parent.compute_expected_gain(is_member) - splitter.get_selection_penalty(candidate)
    assert gain == pytest.approx(expected, rel=1e-3)
