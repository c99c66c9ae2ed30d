"""Analysis of fitted models: Shapley values, explanations, drift and model differences."""
