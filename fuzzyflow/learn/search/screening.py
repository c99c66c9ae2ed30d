"""Screening by histogram gains, which shortlists columns and interactions for exact evaluation."""

import math
from collections.abc import Iterable, Sequence
from itertools import batched, product
from typing import NamedTuple

import numpy as np

from fuzzyflow.learn.histogram.gain_kernels import build_gain_parameters
from fuzzyflow.learn.histogram.statistics import GradientStatistics
from fuzzyflow.learn.hyperparameters import SEARCH
from fuzzyflow.learn.search.condition_table import (
    ConditionTable,
    RuleIds,
    add_condition,
    remove_condition,
)
from fuzzyflow.learn.search.objective import Objective
from fuzzyflow.learn.search.readability import MIN_EXCLUDED_FRACTION
from fuzzyflow.model.monotonicity import CONFLICTING_SIGN

_MAX_PAIR_MULTIPLICATIONS = 3e9  # about 0.05 seconds
_MAX_PAIR_ROWS = 4000
_MAX_HISTOGRAM_SIZE = 200_000  # parents × bins × raw scores that are held in memory at once


class _Extension(NamedTuple):
    """A parent rule and one more condition, with the histogram gain net of the size penalty."""

    net_gain: float
    parent: RuleIds
    condition_id: int

    @property
    def rule(self) -> RuleIds:
        return add_condition(self.parent, self.condition_id)


class Screening:
    """Proposes candidates, and remembers which parent rules had promising extensions."""

    def __init__(self, table: ConditionTable) -> None:
        self._table, self._splitter = table, table.splitter
        self._best_gains: dict[RuleIds, float] = {}  # by parent, when it was last extended

    def rank_columns(self, objective: Objective, statistics: GradientStatistics) -> list[int]:
        """Return the column indices by the gain of their best condition, descending."""
        column_count = len(self._table.columns)
        extensions = self._extend_rules(objective, statistics, [()], 4 * SEARCH.max_new_columns)
        ranked = (
            self._table.entries[extension.condition_id].column_index for extension in extensions
        )
        return list(dict.fromkeys([*ranked, *range(column_count)]))

    def propose_interactions(
        self,
        objective: Objective,
        statistics: GradientStatistics,
        rules: Sequence[RuleIds],
        is_exhaustive: bool,
    ) -> list[list[RuleIds]]:
        """Return groups of alternative candidates, each on its own columns, to join `rules`.

        The parents are the rules, their parts and coarse splits. Unless `is_exhaustive`, only the
        new and the most promising ones are extended.
        """
        max_length = objective.limits.max_length
        parents = [rule for rule in self._list_parents(rules) if len(rule) < max_length]
        if not is_exhaustive:
            known = sorted(
                self._best_gains.keys() & parents, key=lambda r: (-self._best_gains[r], r)
            )
            skipped = set(known[SEARCH.max_repeated_parents :])
            parents = [parent for parent in parents if parent not in skipped]
        if is_exhaustive:
            parents = list(dict.fromkeys([*parents, *self._find_interacting_splits(statistics)]))
        extensions = self._extend_rules(objective, statistics, parents, SEARCH.children_per_parent)

        # The best new conditions get partners of their own, and the best rules grow to the maximum
        # length, since a long rule can gain its penalty where none of its parts does.
        latest, extended = extensions, set(parents)
        for depth in range(max(max_length - 2, 1)):
            leaders = [group[0] for group in self._group_extensions(latest)[: SEARCH.beam_width]]
            children: list[RuleIds] = (
                [] if depth else [(leader.condition_id,) for leader in leaders]
            )
            children += [leader.rule for leader in leaders if len(leader.rule) < max_length]
            children = [child for child in dict.fromkeys(children) if child not in extended]
            extended.update(children)
            latest = self._extend_rules(objective, statistics, children, SEARCH.children_per_parent)
            extensions = extensions + latest
        best_gain = max((extension.net_gain for extension in extensions), default=0.0)
        min_gain = SEARCH.min_screened_fraction * max(best_gain, 0)
        extensions = [extension for extension in extensions if extension.net_gain > min_gain]
        return [
            list(
                dict.fromkeys(
                    rule
                    for extension in group[: SEARCH.extensions_per_group]
                    for rule in self._list_orientations(extension)
                )
            )
            for group in self._group_extensions(extensions)[: SEARCH.max_group_count]
        ]

    def _list_parents(self, rules: Sequence[RuleIds]) -> list[RuleIds]:
        """Return `rules`, each without one condition, and the coarse splits of their columns."""
        table = self._table
        parents = [
            *rules,
            *(remove_condition(rule, i) for rule in rules if len(rule) > 1 for i in rule),
        ]
        for column_index in sorted(frozenset[int]().union(*map(table.get_columns, rules))):
            parents += map(table.encode_rule, zip(self._splitter.list_coarse_splits(column_index)))
        # A monotonic constraint allows each side of a condition only one sign of interaction.
        parents += [
            (side,)
            for parent in parents
            if len(parent) == 1 and self._splitter.compute_sign(table.decode_rule(parent))
            for side in table.list_sides(parent[0])
        ]
        return list(dict.fromkeys(parents))

    def _list_orientations(self, extension: _Extension) -> list[RuleIds]:
        """Return `extension` with either side of its new condition, and of a parent's only one."""
        list_sides, parent = self._table.list_sides, extension.parent
        parents = list(zip(list_sides(parent[0]))) if len(parent) == 1 else [parent]
        condition_ids = list_sides(extension.condition_id)
        if self._table.entries[extension.condition_id].column_index in self._table.get_columns(
            parent
        ):
            condition_ids = condition_ids[:1]  # the other side would not form an interval
        return [add_condition(*pair) for pair in product(parents, condition_ids)]

    def _group_extensions(self, extensions: Iterable[_Extension]) -> list[list[_Extension]]:
        """Return the interactions among `extensions`, grouped by their columns, the best first."""
        groups: dict[tuple[int, ...], list[_Extension]] = {}
        entries = self._table.entries
        for extension in sorted(extensions, key=lambda extension: -extension.net_gain):
            if self._table.is_interaction(rule := extension.rule):
                key = tuple(sorted(entries[condition_id].column_index for condition_id in rule))
                groups.setdefault(key, []).append(extension)
        return list(groups.values())

    def _extend_rules(
        self,
        objective: Objective,
        statistics: GradientStatistics,
        parents: Sequence[RuleIds],
        child_count: int,
    ) -> list[_Extension]:
        """Return the best `child_count` extensions of each of `parents`."""
        bin_count = int(self._splitter.binned_table.bin_offsets[-1])
        batch_size = max(
            1, _MAX_HISTOGRAM_SIZE // max(bin_count * statistics.layout.score_count, 1)
        )
        return [
            extension
            for batch in batched(parents if bin_count else (), batch_size, strict=False)
            for extension in self._extend_batch(objective, statistics, batch, child_count)
        ]

    def _extend_batch(
        self,
        objective: Objective,
        statistics: GradientStatistics,
        parents: Sequence[RuleIds],
        child_count: int,
    ) -> list[_Extension]:
        table, splitter, layout = self._table, self._splitter, statistics.layout
        histograms = splitter.binned_table.build_histograms(
            list(map(table.get_coverage, parents)), [statistics] * len(parents)
        )
        totals = splitter.binned_table.compute_totals(histograms)
        # Each parent is refitted first, so that a gain is that of the interaction alone.
        inverse_hessians = 1 / (totals[:, layout.hessian_q2] + 1e-6)
        steps = totals[:, layout.gradient] * inverse_hessians
        histograms[..., layout.gradient] -= steps[:, None] * histograms[..., layout.hessian_q2]
        conditions, weight_sums = list(map(table.decode_rule, parents)), totals[:, layout.weight]
        signs = np.array(list(map(splitter.compute_sign, conditions)))
        max_fraction = 1 - MIN_EXCLUDED_FRACTION if splitter.learns_conditions else 2
        gain_parameters = build_gain_parameters(
            np.zeros_like(inverse_hessians),
            inverse_hessians,
            [objective.compute_l2((*parent, 0)) for parent in parents],
            weight_sums,
            np.where(signs == CONFLICTING_SIGN, 0, max_fraction * weight_sums),
            signs,
        )
        penalty_scale = SEARCH.screening_penalty_factor * objective.selection_scale
        children = splitter.find_extensions(
            conditions, histograms, gain_parameters, penalty_scale, child_count
        )
        # The main effect of the new condition explains the parent's fraction of the product.
        factors = 1 / np.maximum(1 - weight_sums / table.get_statistics(()).weight_sum, 0.5)
        extensions = []
        for parent, factor, parent_children in zip(
            parents, factors.tolist(), children, strict=True
        ):
            self._best_gains[parent], parent_size = -np.inf, table.measure_size(parent)
            for gain, condition in parent_children:
                condition_id = table.get_id(condition)
                size = parent_size + table.entries[condition_id].size
                net_gain = factor * gain - SEARCH.screening_penalty_factor * float(
                    objective.compute_size_penalty(size, bool(parent))
                )
                extensions.append(_Extension(net_gain, parent, condition_id))
                self._best_gains[parent] = max(self._best_gains[parent], net_gain)
        return extensions

    def _find_interacting_splits(self, statistics: GradientStatistics) -> list[RuleIds]:
        """Return the coarse splits with the strongest significant interactions among all columns.

        This finds columns that have an effect only jointly, as in an exclusive or.
        """
        table, (row_count, score_count) = self._table, statistics.gradients.shape
        splits = [
            table.get_id(split)
            for column_index in range(len(table.columns))
            for split in self._splitter.list_coarse_splits(column_index)[:1]
        ]
        stride = math.ceil(row_count / _MAX_PAIR_ROWS)
        multiplication_count = score_count * len(splits) ** 2 * row_count / stride
        if len(splits) < 2 or multiplication_count > _MAX_PAIR_MULTIPLICATIONS:
            return []
        degrees = np.array(
            [
                entry.bin_degrees[entry.bin_indices[::stride]]
                for entry in map(table.entries.__getitem__, splits)
            ]
        )
        degrees -= degrees.mean(axis=1, keepdims=True)
        gains = np.zeros((len(splits), len(splits)), np.float32)
        for gradients, hessians in zip(
            statistics.gradients[::stride].T, statistics.hessians[::stride].T, strict=True
        ):
            gains += ((degrees * gradients) @ degrees.T) ** 2 / (2 * hessians.sum() + 1)
        # The added constant keeps rare conditions from having the highest gains by chance.
        variances = (degrees * degrees).mean(axis=1) + 0.01
        best_gains = np.triu(gains / np.outer(variances, variances), 1).max(axis=1)
        best_indices = np.argsort(-best_gains, kind="stable")[: SEARCH.beam_width].tolist()
        min_gain = score_count + np.log(len(splits))
        return [(splits[index],) for index in best_indices if best_gains[index] > min_gain]
