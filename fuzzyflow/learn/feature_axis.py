"""The position of the intercept in the arrays of a fit."""

from collections.abc import Iterable
from typing import Final

from fuzzyflow.data.array_types import IntArray
from fuzzyflow.model.conditions import Antecedent
from fuzzyflow.model.rules import Rule


class FeatureAxis:
    """The axis along which strengths, coefficients, L2 penalties, signs and Hessians are indexed.

    It always holds the intercept (a model's `otherwise`), followed by the rules. The intercept has
    the empty antecedent and a strength of 1 in every row. A *feature index* counts along this axis.
    A *rule index* counts along `RuleBase.rules`, which has no entry for the intercept.
    """

    INTERCEPT: Final = 0
    RULES: Final = slice(1, None)

    @staticmethod
    def count_features(rule_count: int) -> int:
        """Return the length of the axis for a model with `rule_count` rules."""
        return rule_count + 1

    @staticmethod
    def get_feature_index[Index: (int, IntArray)](rule_index: Index) -> Index:
        """Convert a rule index, or an array of them, to feature indices."""
        return rule_index + 1

    @staticmethod
    def get_rule_index(feature_index: int) -> int:
        """Convert the feature index of a rule to its rule index."""
        return feature_index - 1

    @staticmethod
    def prepend_intercept[Value](intercept: Value, rules: Iterable[Value]) -> list[Value]:
        """Return one value per feature, from that of the intercept and those of the rules."""
        return [intercept, *rules]

    @staticmethod
    def list_antecedents(rules: Iterable[Rule]) -> list[Antecedent]:
        """Return the antecedent of each feature."""
        return [(), *(rule.conditions for rule in rules)]
