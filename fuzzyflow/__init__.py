"""Learn readable fuzzy rules from a table, and compare them with other methods."""

from fuzzyflow.version import __version__

# Lazy, because scikit-learn takes most of a second to import.
lazy from fuzzyflow.estimators.classifier import FuzzyClassifier
lazy from fuzzyflow.estimators.comparison import compare
lazy from fuzzyflow.estimators.regressor import FuzzyRegressor

__all__ = ["FuzzyClassifier", "FuzzyRegressor", "__version__", "compare"]
