"""Split finding that learns its conditions: thresholds, ordinal ranges, category and code sets."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, override

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.learn.histogram.binning import (
    BinnedColumn,
    bin_column,
    find_cluster_edges,
    find_extreme_rows,
)
from fuzzyflow.learn.histogram.candidates import (
    MIN_PENALTY_SCALE,
    RAMP_KINDS,
    SET_KINDS,
    ConditionSpec,
    RampGrid,
    SplitCandidate,
    build_condition_spec,
)
from fuzzyflow.learn.histogram.conditions import (
    ConditionPair,
    iterate_missing_pairs,
    list_term_pairs,
)
from fuzzyflow.learn.histogram.gain_kernels import GainParameters, find_best_sets
from fuzzyflow.learn.histogram.term_splitter import (
    CandidateCondition,
    CandidateRule,
    Extension,
    FixedTermSplitter,
    select_top_gains,
)
from fuzzyflow.learn.hyperparameters import PENALTIES, SEARCH
from fuzzyflow.learn.training_set import TrainingSet
from fuzzyflow.model.conditions import (
    MEMBERS_PER_CONDITION,
    Antecedent,
    Condition,
    InlineVariable,
    OrdinalRange,
    Threshold,
    make_code_set,
)
from fuzzyflow.model.membership import RAMP_SHAPES
from fuzzyflow.model.variables import (
    LinguisticVariable,
    Variable,
    find_primary_variables,
    get_variable_column,
)


def may_hold_codes(binned: BinnedColumn) -> bool:
    """Return whether the column has few distinct integers, or ordinal categories."""
    return binned.is_integer and len(binned.distinct_values) <= SEARCH.max_code_count


class ThresholdSplitter(FixedTermSplitter):
    """Finds the best conditions to append to a rule, among all ramps and sets on the bins.

    `register_condition` appends the inline variable of a selected candidate to `variables`.

    Parameters
    ----------
    variables : sequence of Variable
        Includes a linguistic variable for every column. The breakpoints of its terms are anchors:
        a ramp between two of them has no selection penalty.
    training_set : TrainingSet
    max_knot_count : int
    ramp_widths : iterable of (width, stride)
        As in `RampGrid`.
    threshold_penalty : float
        The selection penalty of any other ramp.
    holds_codes : callable
        Whether a column of numbers or ordinal categories allows sets, which ignore its order.

    Attributes
    ----------
    anchor_mask : ndarray of shape (bin_count,)
    member_penalties : ndarray of shape (bin_count,)
        For each column, the penalty on the first, second, ... member of a set. Infinite if the
        column allows no sets.
    max_widths : ndarray of shape (column_count,)
        The maximum width of a ramp, in knots. 0 if the column allows no ramps.
    """

    learns_conditions = True

    def __init__(
        self,
        variables: Sequence[Variable],
        training_set: TrainingSet,
        max_knot_count: int = SEARCH.max_knot_count,
        ramp_widths: Iterable[tuple[int, int]] = SEARCH.ramp_widths,
        threshold_penalty: float = PENALTIES.threshold,
        holds_codes: Callable[[BinnedColumn], bool] = may_hold_codes,
    ) -> None:
        self._max_knot_count, self.threshold_penalty = max_knot_count, threshold_penalty
        self._primary_indices = find_primary_variables(variables)
        self._inline_indices: dict[Variable, int] = {
            variable: index
            for index, variable in enumerate(variables)
            if isinstance(variable, InlineVariable)
        }
        self._spec_cache: dict[SplitCandidate, ConditionSpec] = {}
        super().__init__(variables, training_set)

        columns, bin_offsets = self.binned_table.columns, self.binned_table.bin_offsets
        self.anchor_mask = np.concatenate([np.zeros(0, bool), *map(self._find_anchors, columns)])
        self.member_penalties = np.concatenate(
            [np.zeros(0), *(_compute_member_penalties(binned, holds_codes) for binned in columns)]
        )
        self.max_widths = np.array(list(map(_get_max_ramp_width, columns)), np.int64)
        # A column with a monotonic constraint allows only ramps, since a set ignores the order.
        for column_index in np.flatnonzero(self.directions).tolist():
            self.max_widths[column_index] = max(self.max_widths[column_index], 1)
            self.member_penalties[bin_offsets[column_index]] = np.inf
        self._ramp_grid = RampGrid(
            self.binned_table, self.max_widths, self.anchor_mask, self.directions, ramp_widths
        )

        set_columns = np.flatnonzero(self.member_penalties[bin_offsets[:-1]] < np.inf)
        segments = [bin_offsets[:-1], self.binned_table.knot_counts, np.diff(bin_offsets)]
        self._set_segments = np.column_stack(segments)[set_columns]
        self._set_gain_factors = np.where(
            self.max_widths[set_columns, None], SEARCH.unordered_gain_factor, 1
        )

        # Each slot is a column and a kind, for which `find_extensions` finds the best candidate.
        ramp_columns = self._ramp_grid.column_indices
        self._slots = [(i, kind) for i in ramp_columns.tolist() for kind in RAMP_KINDS]
        self._slots += [(i, kind) for i in set_columns.tolist() for kind in SET_KINDS]
        slot_keys = [self._get_conflict_key(SplitCandidate(*slot, ())) for slot in self._slots]
        self._slot_keys = np.array(slot_keys, np.int64).reshape(-1, 2)

    @override
    def find_extensions(
        self,
        parents: Sequence[CandidateRule],
        histograms: FloatArray,
        parameters: GainParameters,
        penalty_scale: float,
        max_count: int,
    ) -> list[list[Extension]]:
        conditions, bin_offsets = self.condition_pool.conditions, self.binned_table.bin_offsets
        pool_gains = self._compute_pool_gains(histograms, parameters)
        ramp_gains, ramp_bins = self._ramp_grid.find_best_ramps(
            histograms, parameters, penalty_scale * self.threshold_penalty
        )
        set_gains, member_masks = self._find_best_sets(histograms, parameters, penalty_scale)
        gains = np.column_stack(
            [pool_gains, ramp_gains.reshape(len(parents), -1), set_gains.reshape(len(parents), -1)]
        )
        candidate_keys = np.concatenate([self._pool_keys, self._slot_keys])
        self._zero_conflicting_gains(parents, gains, candidate_keys)

        def decode_candidate(parent: int, index: int) -> CandidateCondition:
            """Return the condition whose gain is `gains[parent, index]`."""
            if index < len(conditions):
                return conditions[index]
            slot = index - len(conditions)
            column_index, kind = self._slots[slot]
            if kind in RAMP_KINDS:
                bins = ramp_bins[parent, slot // 2, slot % 2]
            else:
                start, stop = bin_offsets[column_index], bin_offsets[column_index + 1]
                bins = member_masks[parent, slot % 2, start:stop].nonzero()[0]
            return SplitCandidate(column_index, kind, tuple(bins.tolist()))

        return [
            [(gain, decode_candidate(parent, index)) for gain, index in top_gains]
            for parent, top_gains in enumerate(select_top_gains(gains, max_count))
        ]

    def get_condition_spec(self, candidate: SplitCandidate) -> ConditionSpec:
        """Return `build_condition_spec` of `candidate`, cached."""
        if candidate not in self._spec_cache:
            binned = self.binned_table.columns[candidate.column_index]
            column_schema = self.table.schema[self.table.get_column(binned.column.name).name]
            self._spec_cache[candidate] = build_condition_spec(
                self._canonicalize_candidate(candidate),
                binned,
                self.get_primary_variable(binned),
                column_schema.order,
            )
        return self._spec_cache[candidate]

    def register_condition(self, spec: ConditionSpec) -> Condition:
        """Return the condition of `spec`, appending its variable to `variables` if that is new."""
        variable, relation, term_index = spec
        if isinstance(variable, LinguisticVariable):
            return Condition(self._primary_indices[variable.column_name], relation, term_index)
        variable_index = self._inline_indices.setdefault(variable, len(self.variables))
        if variable_index == len(self.variables):
            self.variables.append(variable)
        return Condition(variable_index, relation, term_index)

    @override
    def sort_conditions(self, conditions: Iterable[Condition]) -> Antecedent:
        """Return `conditions` sorted by column, with the lower bound of an interval first."""
        return tuple(sorted(conditions, key=lambda c: (self.get_column_index(c), -c.term_index)))

    def allows_sets(self, column_index: int) -> bool:
        """Return whether a condition on the column may list its values."""
        return bool(self.member_penalties[self.binned_table.bin_offsets[column_index]] < np.inf)

    def count_listed_members(self, column_index: int, member_counts: IntArray) -> IntArray:
        """Return how many values the shorter form of a set of each of `member_counts` lists."""
        if not self.has_complementary_sides(column_index):
            return member_counts
        other_counts = len(self._list_occupied_bins(column_index)) - member_counts
        return np.where(
            _prefers_positive_form(member_counts, other_counts), member_counts, other_counts
        )

    def compute_ramp_penalties(self, column_index: int, intervals: IntArray) -> FloatArray:
        """Return the selection penalty of the ramp between each pair of knots in `intervals`.

        Each end that is not an anchor incurs half of `threshold_penalty`.
        """
        is_anchor = self.anchor_mask[self.binned_table.bin_offsets[column_index] + intervals]
        penalties: FloatArray = self.threshold_penalty * (1 - is_anchor.mean(axis=1))
        return penalties

    def compute_set_penalties(self, column_index: int, member_counts: IntArray) -> FloatArray:
        """Return the selection penalty of a set of each of `member_counts` values."""
        start, stop = self.binned_table.bin_offsets[column_index : column_index + 2]
        penalties: FloatArray = np.append(0, self.member_penalties[start:stop].cumsum())[
            member_counts
        ]
        # The member penalties include one for the size, which a search adds separately.
        size_penalties = PENALTIES.set_condition * ((member_counts - 1) // MEMBERS_PER_CONDITION)
        # The best of all sets gains only about 1/π per category by chance, at any row count.
        scale = self.training_set.regularization.penalty_scale
        max_penalty = PENALTIES.per_category_limit * (stop - start)
        max_penalty *= self.training_set.regularization.design_effect
        limits = (max_penalty - scale * size_penalties) / scale**0.5
        limited_penalties: FloatArray = np.minimum(
            penalties - size_penalties, np.maximum(limits, PENALTIES.min_set_limit)
        )
        return limited_penalties

    @override
    def canonicalize_condition(self, condition: CandidateCondition) -> CandidateCondition:
        return (
            condition
            if isinstance(condition, Condition)
            else self._canonicalize_candidate(condition)
        )

    def _canonicalize_candidate(self, condition: SplitCandidate) -> SplitCandidate:
        """Return a set in its shorter form, or its positive form if that is at most 1 longer."""
        if condition.is_ramp or not self.has_complementary_sides(
            column_index := condition.column_index
        ):
            return condition
        others = tuple(sorted(set(self._list_occupied_bins(column_index)) - set(condition.bins)))
        members, others = (
            (condition.bins, others) if condition.kind == "in" else (others, condition.bins)
        )
        if members and _prefers_positive_form(len(members), len(others)):
            return SplitCandidate(column_index, "in", members)
        return SplitCandidate(column_index, "not in", others)

    @override
    def find_opposite(self, condition: CandidateCondition) -> CandidateCondition | None:
        if isinstance(condition, Condition):
            return super().find_opposite(condition)
        first, second = RAMP_KINDS if condition.is_ramp else SET_KINDS
        return condition._replace(kind=second if condition.kind == first else first)

    @override
    def get_selection_penalty(self, condition: CandidateCondition) -> float:
        if isinstance(condition, Condition):
            return 0.0
        column_index, bins = condition.column_index, np.array(condition.bins)
        if condition.is_ramp:
            return float(self.compute_ramp_penalties(column_index, bins[None])[0])
        return float(self.compute_set_penalties(column_index, np.array(len(bins))))

    @override
    def has_complementary_sides(self, column_index: int) -> bool:
        binned = self.binned_table.columns[column_index]
        return (
            self._imputes_missing_values(binned) or not binned.row_counts[len(binned.knots) :].any()
        )

    @override
    def impute_degrees(self, column_index: int, degrees: FloatArray) -> FloatArray:
        binned = self.binned_table.columns[column_index]
        if self._imputes_missing_values(binned):
            row_counts = binned.row_counts[: len(binned.knots)]
            mean_degrees = (
                degrees[..., : len(row_counts)] @ row_counts / max(int(row_counts.sum()), 1)
            )
            degrees[..., len(row_counts) :] = mean_degrees[..., None]
        return degrees

    @override
    def list_coarse_splits(self, column_index: int) -> Sequence[CandidateCondition]:
        binned = self.binned_table.columns[column_index]
        if self.allows_sets(column_index):
            by_frequency = np.argsort(-binned.row_counts[: len(binned.knots)], kind="stable")
            bins = by_frequency[:-1][: SEARCH.coarse_split_count].tolist()
            return [SplitCandidate(column_index, "in", (bin_index,)) for bin_index in bins]
        first_bin = self.binned_table.bin_offsets[column_index]
        anchors = np.flatnonzero(
            self.anchor_mask[first_bin : first_bin + len(binned.knots)]
        ).tolist()
        if len(anchors) < 2:
            return []
        middle = len(anchors) // 2
        if self.max_widths[column_index] == 1:
            return [SplitCandidate(column_index, "over", (anchors[middle - 1], anchors[middle]))]
        ramps = (
            SplitCandidate(column_index, "over", (anchors[0], anchors[-1])),
            SplitCandidate(column_index, "under", (anchors[0], anchors[middle])),
            SplitCandidate(column_index, "over", (anchors[middle], anchors[-1])),
        )
        return ramps[: SEARCH.coarse_split_count if len(anchors) > 2 else 1]

    def _list_occupied_bins(self, column_index: int) -> list[int]:
        """Return the knots of a column that have rows."""
        binned = self.binned_table.columns[column_index]
        bins: list[int] = np.flatnonzero(binned.row_counts[: len(binned.knots)]).tolist()
        return bins

    def _imputes_missing_values(self, binned: BinnedColumn) -> bool:
        """Return whether a condition has its mean degree for a missing value, rather than 0."""
        variable = self.get_primary_variable(binned)
        if variable.known_categories is None:
            return bool(variable.imputation_values)
        return any(term.missing_degrees.exactly for term in variable.terms)

    @override
    def _bin_columns(self) -> Iterator[BinnedColumn]:
        knot_count = int(min(self.table.row_count**0.5, self._max_knot_count)) + 1
        is_extreme = find_extreme_rows(self.table.target)
        for variable_index in sorted(self._primary_indices.values()):
            variable = self.variables[variable_index]
            column = replace(get_variable_column(variable, self.table), name=variable.column_name)
            edges = find_cluster_edges(column, is_extreme)
            yield bin_column(column, knot_count, [*_list_breakpoints(variable), *edges])

    @override
    def _list_pool_pairs(self) -> list[ConditionPair]:
        for binned in self.binned_table.columns:
            if not self.training_set.constraints.get_direction(binned.column.name):
                for value in _find_spikes(binned):
                    code_set = make_code_set(self.get_primary_variable(binned), [value])
                    self.register_condition(ConditionSpec(code_set))
        pairs = list(iterate_missing_pairs(self.variables, self.table))
        for variable_index in self._inline_indices.values():
            pairs += self._list_reusable_pairs(variable_index)
        return pairs

    @override
    def _get_conflict_key(self, condition: CandidateCondition) -> tuple[int, int]:
        if isinstance(condition, SplitCandidate):
            return condition.column_index, {"under": -1, "over": 1}.get(condition.kind, 0)
        side = 0
        if isinstance(self.variables[condition.variable_index], Threshold):
            side = 1 if condition.term_index == Threshold.UPPER else -1
        return self.get_column_index(condition), side

    def _list_reusable_pairs(self, variable_index: int) -> list[ConditionPair]:
        """Return the conditions on the inline variable at `variable_index` that rules may reuse.

        The negation of an ordinal range, or of a test on a two-valued column, is omitted, because
        a candidate can express it without `not`.
        """
        variable = self.variables[variable_index]
        pairs = list_term_pairs(variable_index, variable)
        knot_count = len(self.binned_table.get_column(variable.column_name).knots)
        if isinstance(variable, OrdinalRange) or knot_count == 2:
            return [(pairs[0][0], None)]
        return pairs

    def get_primary_variable(self, binned: BinnedColumn) -> Variable:
        """Return the linguistic variable of the column, to which its inline variables bind."""
        return self.variables[self._primary_indices[binned.column.name]]

    def _find_anchors(self, binned: BinnedColumn) -> np.ndarray:
        """Return a mask of the bins between which a ramp has no selection penalty."""
        if binned.column.is_ordered:  # an ordinal column has few thresholds to select from
            return np.full(binned.bin_count, True)
        anchor_mask = np.full(binned.bin_count, False)
        if len(binned.distinct_values):
            breakpoints = _list_breakpoints(self.get_primary_variable(binned))
            anchor_mask[binned.knots.searchsorted(breakpoints).clip(0, len(binned.knots) - 1)] = (
                True
            )
        return anchor_mask

    def _find_best_sets(
        self, histograms: FloatArray, parameters: GainParameters, penalty_scale: float
    ) -> tuple[FloatArray, np.ndarray]:
        """Return the `best_gains` and `member_masks` of the kernel `find_best_sets`."""
        parent_count, bin_count, width = histograms.shape
        max_knot_count = int(self.binned_table.knot_counts.max())
        best_gains = np.zeros((parent_count, len(self._set_segments), 2))
        member_masks = np.zeros((parent_count, 2, bin_count), bool)
        find_best_sets(
            histograms,
            self._set_segments,
            max(penalty_scale, MIN_PENALTY_SCALE) * self.member_penalties,
            SEARCH.large_set_size,
            SEARCH.large_set_gain_ratio,
            parameters,
            np.empty((4, max(max_knot_count, width)), np.float32),
            np.empty((2, max_knot_count), int),
            best_gains,
            member_masks,
        )
        return best_gains * self._set_gain_factors, member_masks


def _prefers_positive_form[Count: (int, IntArray)](member_count: Count, other_count: Count) -> Any:
    """Return whether to list a set's members, rather than negate a list of the other values."""
    return (member_count <= other_count + 1) | (other_count == 0)


def _list_breakpoints(variable: Variable) -> list[float]:
    """Return the distinct parameters of the piecewise linear terms of `variable`, ascending."""
    terms = (term for term in variable.terms if term.shape in RAMP_SHAPES)
    return sorted({parameter for term in terms for parameter in term.parameters})


def _find_spikes(binned: BinnedColumn) -> list[float]:
    """Return the knots that are far more frequent than their neighbors, such as sentinels or 0."""
    counts = binned.value_counts
    if len(counts) < 3:
        return []
    neighbor_counts = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
    min_counts = np.maximum(SEARCH.spike_ratio * neighbor_counts, max(10, counts.sum() / 100))
    is_spike = counts >= min_counts
    # Several interior spikes usually indicate a preference for round numbers, not codes.
    if is_spike[1:-1].sum() > 1:
        is_spike[1:-1] = False
    is_spike[1:-1] &= counts[1:-1] >= counts.sum() / 25
    is_knot = np.isin(binned.distinct_values, binned.knots)
    spikes: list[float] = binned.distinct_values[is_spike & is_knot].tolist()
    return spikes


def _get_max_ramp_width(binned: BinnedColumn) -> int:
    """Return the maximum width of a ramp on `binned`, in knots, or 0 if it allows no ramps.

    Ordinal categories allow only crisp thresholds, and two distinct numbers are treated as codes.
    """
    if binned.column.categories is not None:
        return 1 if binned.column.is_ordered else 0
    return len(binned.knots) if len(binned.knots) > 2 else 0


def _compute_member_penalties(
    binned: BinnedColumn, holds_codes: Callable[[BinnedColumn], bool]
) -> FloatArray:
    """Return the penalty on the first, second, ... member of a set, of shape (bin_count,).

    Their sum grows with the logarithm of the number of sets of that size. They are infinite for a
    column that allows no sets.
    """
    knot_count = len(binned.knots)
    if knot_count > 2 and _get_max_ramp_width(binned) and not holds_codes(binned):
        return np.full(binned.bin_count, np.inf)
    ranks = np.arange(binned.bin_count)
    # Each member multiplies the number of possible sets by this ratio. The first ratio is halved.
    set_count_ratios = (knot_count - ranks) / np.maximum(ranks + 1, 2)
    penalties: FloatArray = PENALTIES.category * np.log(np.maximum(set_count_ratios, 1))
    if _get_max_ramp_width(binned):  # a set that ignores the column's order needs a higher gain
        penalties += PENALTIES.unordered_member
    penalties[MEMBERS_PER_CONDITION::MEMBERS_PER_CONDITION] += PENALTIES.set_condition
    return penalties
