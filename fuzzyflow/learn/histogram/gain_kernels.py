"""Compiled kernels that compute split gains from histograms and select the best conditions.

In formulas and short local names, the sums of a candidate rule (see `sum_kernels`) are:

    g = Σ g·q·m    h = Σ h·q·m    hq = Σ h·q²·m    w = Σ w·q·m    hqm = Σ h·q²·m²

Each kernel writes its result to its last arguments.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.learn.histogram.jit import compile_kernel
from fuzzyflow.learn.histogram.layout import locate_fields

_ZERO, _HALF, _TWO, _NEGATIVE_INFINITY = map(np.float32, (0, 0.5, 2, -np.inf))
_MIN_WEIGHT_FRACTION = 1e-6  # of the parent's weight sum; exceeds the rounding error of a zero sum

RAMP_SUM_COUNT = 5
_G, _H, _HQ, _W, _HQM = range(RAMP_SUM_COUNT)  # the second axis of `ramp_sums`


class GainParameters(NamedTuple):
    """The inputs of a gain besides the histogram, as float32 arrays.

    Attributes
    ----------
    inverse_intercept_hessians : ndarray of shape (parent_count, score_count)
        1 / Σ h, or 0 if the intercept is held fixed.
    inverse_parent_hessians : ndarray of shape (parent_count, score_count)
        1 / Σ h·q² if the parent is a rule of the model, and otherwise 0.
    l2_regularization : ndarray of shape (parent_count,)
    min_weight_sums, max_weight_sums : ndarray of shape (parent_count,)
        Bounds on a candidate's weight sum. The maximum makes it exclude some of its parent's rows.
    parent_signs : ndarray of shape (parent_count,)
        The coefficient sign that monotonic constraints require of the parent, or 0.
    """

    inverse_intercept_hessians: FloatArray
    inverse_parent_hessians: FloatArray
    l2_regularization: FloatArray
    min_weight_sums: FloatArray
    max_weight_sums: FloatArray
    parent_signs: FloatArray


def build_gain_parameters(
    inverse_intercept_hessians: ArrayLike,
    inverse_parent_hessians: ArrayLike,
    l2_regularization: ArrayLike,
    parent_weight_sums: FloatArray,
    max_weight_sums: ArrayLike,
    parent_signs: ArrayLike,
) -> GainParameters:
    """Return `GainParameters`, with `min_weight_sums` derived from `parent_weight_sums`."""
    fields = (
        inverse_intercept_hessians,
        inverse_parent_hessians,
        l2_regularization,
        _MIN_WEIGHT_FRACTION * parent_weight_sums,
        max_weight_sums,
        parent_signs,
    )
    return GainParameters(*(np.array(field, np.float32) for field in fields))


def compute_split_gain[Value: (np.float32, FloatArray)](
    gradient: Value, hessian: Value, explained_hessian: Value, l2_regularization: np.float32 | float
) -> Value:
    """Return the decrease in loss by a Newton step on the coefficient of a candidate rule.

    `gradient` and `hessian` are the derivatives of the loss by that coefficient, and
    `explained_hessian` is the part of `hessian` that existing features account for. They are
    scalars in the kernels below, or arrays that broadcast to the shape of the result.
    """
    residual_hessian = np.fmax(hessian - explained_hessian, _ZERO)
    gain: Value = _HALF * gradient * gradient / (residual_hessian + l2_regularization)
    return gain


_compute_scalar_split_gain = compile_kernel(compute_split_gain)


@compile_kernel
def _compute_score_gain(
    g: np.float32,
    h: np.float32,
    hq: np.float32,
    hqm: np.float32,
    inverse_intercept_hessian: np.float32,
    inverse_parent_hessian: np.float32,
    l2_regularization: np.float32,
) -> np.float32:
    """Return a candidate's gain in one raw score, with the intercept or the parent refitted.

    Whichever of those two explains more of the candidate's hessian `hqm` is used.
    """
    by_intercept, by_parent = h * h * inverse_intercept_hessian, hq * hq * inverse_parent_hessian
    explained_hessian = by_intercept if by_intercept > by_parent else by_parent
    return _compute_scalar_split_gain(g, hqm, explained_hessian, l2_regularization)


@compile_kernel
def _is_feasible(
    gradient: np.float32,
    weight_sum: np.float32,
    condition_sign: np.float32,
    parent_sign: np.float32,
    min_weight_sum: np.float32,
    max_weight_sum: np.float32,
) -> np.bool_:
    """Return whether `weight_sum` is in bounds, and a step against `gradient` has a valid sign.

    The step must agree with `condition_sign` and `parent_sign`. A sign of 0 allows any step, and a
    `condition_sign` of `CONFLICTING_SIGN` allows none.
    """
    has_required_sign = (
        (condition_sign * gradient <= _ZERO)
        & (parent_sign * gradient <= _ZERO)
        & (condition_sign * condition_sign < _TWO)
    )
    return has_required_sign & (weight_sum > min_weight_sum) & (weight_sum <= max_weight_sum)


@compile_kernel
def accumulate_condition_gains(
    sums: FloatArray,
    squared_sums: FloatArray,
    condition_signs: FloatArray,
    parameters: GainParameters,
    gains: FloatArray,
) -> None:
    """Add the gain of each feasible extension to `gains`, of shape (parent_count, condition_count).

    `sums` and `squared_sums` are the outputs of `accumulate_condition_sums`.
    """
    inverse_intercept, inverse_parent, l2, min_weights, max_weights, parent_signs = parameters
    score_count = inverse_parent.shape[1]
    fields = locate_fields(score_count)
    for parent in range(len(sums)):
        for condition in range(len(condition_signs)):
            candidate_sums = sums[parent, condition]
            if _is_feasible(
                candidate_sums[fields.gradient],
                candidate_sums[fields.weight],
                condition_signs[condition],
                parent_signs[parent],
                min_weights[parent],
                max_weights[parent],
            ):
                for score in range(score_count):
                    gains[parent, condition] += _compute_score_gain(
                        candidate_sums[fields.gradient + score],
                        candidate_sums[fields.hessian + score],
                        candidate_sums[fields.hessian_q2 + score],
                        squared_sums[parent, condition, fields.hessian_q2 + score],
                        inverse_intercept[parent, score],
                        inverse_parent[parent, score],
                        l2[parent],
                    )


@compile_kernel
def accumulate_ramp_gains(
    histogram: FloatArray,
    segments: IntArray,
    directions: FloatArray,
    merges: IntArray,
    lower_fractions: FloatArray,
    anchored_ramps: IntArray,
    knots: FloatArray,
    parameters: GainParameters,
    parent: int,
    ramp_sums: FloatArray,
    gains: FloatArray,
) -> None:
    """Add the gain of extending `parent` by each ramp to `gains`, or -inf if it is infeasible.

    `histogram` is the parent's, and `RampGrid` defines the arguments from `segments` to `knots`.
    `gains` has shape (2, level_count, position_count): falling ramps, then rising ones.
    `ramp_sums` is a buffer of shape (level_count + 1, RAMP_SUM_COUNT, padded position_count) for
    the sums of the rising ramps. Its last level holds each column's totals over its knots.
    """
    inverse_intercept, inverse_parent, l2, min_weights, max_weights, parent_signs = parameters
    score_count, level_count = inverse_parent.shape[1], gains.shape[1]
    position_count = len(directions)
    step_sums, totals = ramp_sums[0], ramp_sums[level_count]
    fields = locate_fields(score_count)
    for score in range(score_count):
        # The first level: a ramp between adjacent knots is a step, so its sums are suffix sums.
        hq_field = fields.hessian_q2 + score  # also for hqm, since m² = m for a step
        sources = fields.gradient + score, fields.hessian + score, hq_field, fields.weight, hq_field
        for i in range(RAMP_SUM_COUNT):
            field = sources[i]
            for segment in range(len(segments)):
                start, length = segments[segment, 0], segments[segment, 1]
                first_bin = segments[segment, 2]
                suffix_sum = _ZERO
                for j in range(length - 1, -1, -1):
                    step_sums[i, np.uintp(start + j)] = suffix_sum
                    suffix_sum += histogram[np.uintp(first_bin + j), np.uintp(field)]
                for j in range(length):
                    totals[i, np.uintp(start + j)] = suffix_sum

        # The middle levels: m = a·m_lower + b·m_upper, where a + b = 1.
        for level in range(len(merges)):
            lower_sums, upper_sums = ramp_sums[merges[level, 0]], ramp_sums[merges[level, 1]]
            a, shift, merged_sums = lower_fractions[level], merges[level, 2], ramp_sums[level + 1]
            for i in range(_HQM):  # the sums that are linear in m
                lower, upper, merged = lower_sums[i], upper_sums[i, shift:], merged_sums[i]
                for j in range(position_count):
                    merged[j] = upper[j] + a[j] * (lower[j] - upper[j])
            lower, upper, merged = lower_sums[_HQM], upper_sums[_HQM, shift:], merged_sums[_HQM]
            upper_hq = upper_sums[_HQ, shift:]
            for j in range(position_count):  # m_lower is 1 wherever m_upper is above 0
                b = np.float32(1) - a[j]
                merged[j] = a[j] * a[j] * lower[j] + b * (b * upper[j] + _TWO * a[j] * upper_hq[j])

        # The last level: each anchored ramp is a weighted sum of the steps that it spans.
        anchored_sums = ramp_sums[level_count - 1]
        for ramp in range(len(anchored_ramps)):
            position = anchored_ramps[ramp, 0]
            low, high = anchored_ramps[ramp, 1], anchored_ramps[ramp, 2]
            g = h = hq = w = hqm = previous_m = _ZERO
            for j in range(np.uintp(low), np.uintp(high)):
                m = np.float32((knots[j + 1] - knots[low]) / (knots[high] - knots[low]))
                g = g + (m - previous_m) * step_sums[_G, j]
                h = h + (m - previous_m) * step_sums[_H, j]
                hq = hq + (m - previous_m) * step_sums[_HQ, j]
                w = w + (m - previous_m) * step_sums[_W, j]
                hqm = hqm + (m * m - previous_m * previous_m) * step_sums[_HQ, j]
                previous_m = m
            anchored_sums[_G, position], anchored_sums[_H, position] = g, h
            anchored_sums[_HQ, position], anchored_sums[_W, position] = hq, w
            anchored_sums[_HQM, position] = hqm

        gain_terms = inverse_intercept[parent, score], inverse_parent[parent, score], l2[parent]
        constraints = parent_signs[parent], min_weights[parent], max_weights[parent]
        for side in range(2):
            # The degree is base + slope·m: 1 − m for a falling ramp, and m for a rising one.
            base, slope = np.float32(1 - side), np.float32(2 * side - 1)
            for level in range(level_count):
                rising, level_gains = ramp_sums[level], gains[side, level]
                for j in range(position_count):
                    g = base * totals[_G, j] + slope * rising[_G, j]
                    h = base * totals[_H, j] + slope * rising[_H, j]
                    hq = base * totals[_HQ, j] + slope * rising[_HQ, j]
                    w = base * totals[_W, j] + slope * rising[_W, j]
                    hqm = rising[_HQM, j] + base * (hq - rising[_HQ, j])
                    gain = _compute_score_gain(g, h, hq, hqm, *gain_terms)
                    is_feasible = _is_feasible(g, w, slope * directions[j], *constraints)
                    level_gains[j] += gain if is_feasible else _NEGATIVE_INFINITY


@compile_kernel
def select_best_ramps(
    gains: FloatArray,
    penalties: FloatArray,
    segments: IntArray,
    best_gains: FloatArray,
    best_indices: IntArray,
) -> None:
    """Write the highest `gains - penalties` of each segment and side, and reset `gains` to zero.

    `gains` comes from `accumulate_ramp_gains`, and `penalties` has shape (level_count,
    position_count). Both outputs have shape (segment_count, 2), and `best_indices` holds flat
    indices into `penalties`.
    """
    _, level_count, position_count = gains.shape
    for side in range(2):
        maxima = gains[side, 0]
        for j in range(position_count):
            maxima[j] -= penalties[0, j]
        for level in range(1, level_count):  # a running maximum over the levels, in place
            previous_maxima, maxima, level_penalties = maxima, gains[side, level], penalties[level]
            for j in range(position_count):
                net_gain = maxima[j] - level_penalties[j]
                maxima[j] = net_gain if net_gain > previous_maxima[j] else previous_maxima[j]
        for segment in range(len(segments)):
            position, level, best_gain = segments[segment, 0], 0, _NEGATIVE_INFINITY
            for j in range(position, position + segments[segment, 1]):
                if maxima[np.uintp(j)] > best_gain:
                    position, best_gain = j, maxima[np.uintp(j)]
            while gains[side, level, position] < best_gain:
                level += 1
            best_gains[segment, side] = best_gain
            best_indices[segment, side] = level * position_count + position
        for level in range(level_count):
            for j in range(position_count):
                gains[side, level, j] = _ZERO


@compile_kernel
def find_best_sets(
    histograms: FloatArray,
    segments: IntArray,
    member_penalties: FloatArray,
    large_set_size: int,
    large_set_gain_ratio: float,
    parameters: GainParameters,
    float_buffers: FloatArray,
    index_buffers: IntArray,
    best_gains: FloatArray,
    member_masks: np.ndarray,
) -> None:
    """Find the best set of bins, and the best negated set, for each parent and column.

    Bins are sorted by their gradient-to-hessian ratio and scanned from each end. A bin is added if
    that increases the gain by more than its penalty.

    Parameters
    ----------
    histograms : ndarray of shape (parent_count, bin_count, width)
    segments : ndarray of shape (segment_count, 3)
        Each column's first bin, knot count and bin count.
    member_penalties : ndarray of shape (bin_count,)
        The penalty on the nth member of a set is at the column's first bin + n − 1.
    large_set_size, large_set_gain_ratio
        A set of more than `large_set_size` members must gain `large_set_gain_ratio` times as much
        as the best smaller set.
    float_buffers, index_buffers : ndarray
        Four and two buffers, each as long as the largest knot count, and the former also `width`.
    best_gains : ndarray of shape (parent_count, segment_count, 2)
        Zero on entry. Receives the gain minus the penalty of the set, then of the negated set.
    member_masks : ndarray of shape (parent_count, 2, bin_count)
        Receives the members of those sets.
    """
    inverse_intercept, inverse_parent, l2, min_weights, max_weights, parent_signs = parameters
    score_count, width = inverse_parent.shape[1], histograms.shape[2]
    fields = locate_fields(score_count)
    totals, set_sums = float_buffers[0], float_buffers[1]
    trial_sums, ratios = float_buffers[2], float_buffers[3]
    bin_order, members = index_buffers[0], index_buffers[1]
    for task in range(len(histograms) * len(segments)):
        parent, segment = task // len(segments), task % len(segments)
        first_bin, knot_count = segments[segment, 0], segments[segment, 1]
        histogram = histograms[parent, first_bin : first_bin + segments[segment, 2]]
        for i in range(width):
            totals[i] = _ZERO
        for bin_index in range(len(histogram)):
            for i in range(width):
                totals[i] += histogram[bin_index, i]
        _sort_bins(histogram, knot_count, totals, score_count, ratios, bin_order)
        best_small_set_gain = 0.0
        # Odd scans descend. Scans 2 and 3 build negated sets, and scans 4 and 5 large sets.
        for scan in range(6 if knot_count > 2 * large_set_size else 4):
            negated, member_count, set_gain, set_penalty = scan // 2 % 2, 0, _ZERO, 0.0
            bin_sign = np.float32(1 - 2 * negated)
            for i in range(width):
                set_sums[i] = totals[i] if negated else _ZERO
            for rank in range(knot_count - 1):
                bin_index = bin_order[knot_count - 1 - rank if scan % 2 else rank]
                bin_sums = histogram[bin_index]
                if bin_sums[fields.weight] == 0:
                    continue
                for i in range(width):
                    trial_sums[i] = set_sums[i] + bin_sign * bin_sums[i]
                gain, weight_sum = _ZERO, trial_sums[fields.weight]
                if _is_feasible(
                    trial_sums[fields.gradient],
                    weight_sum,
                    _ZERO,
                    parent_signs[parent],
                    min_weights[parent],
                    max_weights[parent],
                ):
                    h, hq = trial_sums[fields.hessian :], trial_sums[fields.hessian_q2 :]
                    for score in range(score_count):
                        gain += _compute_score_gain(
                            trial_sums[fields.gradient + score],
                            h[score],
                            hq[score],
                            hq[score],
                            inverse_intercept[parent, score],
                            inverse_parent[parent, score],
                            l2[parent],
                        )
                # A negated set of a few rare categories still covers too many rows to have a gain.
                is_too_broad = negated and weight_sum > max_weights[parent]
                # The first members of a large set gain less than their penalty, so the scans for
                # large sets require only the lower penalty of a later member.
                penalty_index = first_bin + (member_count if scan < 4 else knot_count // 3)
                member_penalty = member_penalties[penalty_index]
                if is_too_broad or member_count == 0 or gain - member_penalty > set_gain:
                    set_sums, trial_sums = trial_sums, set_sums
                    members[member_count], set_gain = first_bin + bin_index, gain
                    set_penalty += member_penalties[first_bin + member_count]
                    member_count += 1
                    if member_count <= large_set_size:
                        best_small_set_gain = max(best_small_set_gain, gain - set_penalty)
                    elif gain - set_penalty < large_set_gain_ratio * best_small_set_gain:
                        continue
                    if gain - set_penalty > best_gains[parent, segment, negated]:
                        best_gains[parent, segment, negated] = gain - set_penalty
                        for i in range(knot_count):
                            member_masks[parent, negated, first_bin + i] = False
                        for i in range(member_count):
                            member_masks[parent, negated, members[i]] = True


@compile_kernel
def _sort_bins(
    histogram: FloatArray,
    knot_count: int,
    totals: FloatArray,
    score_count: int,
    ratios: FloatArray,
    bin_order: IntArray,
) -> None:
    """Write to `bin_order` the first `knot_count` bins, by their smoothed gradient / hessian.

    The ratios are those of the raw score in which they vary most. `histogram` is one column's, of
    shape (bin_count, width), `totals` is its sum over the bins, and `ratios` is a buffer.
    """
    best_score, max_variation, fields = 0, -1.0, locate_fields(score_count)
    # The last iteration recomputes the ratios of the best score.
    for iteration in range(0 if score_count > 1 else 1, score_count + 1):
        score = iteration if iteration < score_count else best_score
        gradient_field, hessian_field = fields.gradient + score, fields.hessian + score
        mean_ratio, variation = totals[gradient_field] / (totals[hessian_field] + 1e-9), 0.0
        for i in range(knot_count):
            deviation = histogram[i, gradient_field] - mean_ratio * histogram[i, hessian_field]
            ratios[i] = deviation / (
                histogram[i, hessian_field] + 1 + 0.002 * totals[hessian_field]
            )
            variation += deviation * ratios[i]
            bin_order[i] = i
        if variation > max_variation:
            best_score, max_variation = score, variation
    gap = knot_count
    while gap > 1:  # Shellsort, because numba takes two seconds to compile its own sort
        gap = max(gap // 3, 1)
        for rank in range(gap, knot_count):
            bin_index = bin_order[rank]
            while rank >= gap and ratios[bin_order[rank - gap]] > ratios[bin_index]:
                bin_order[rank] = bin_order[rank - gap]
                rank -= gap
            bin_order[rank] = bin_index
