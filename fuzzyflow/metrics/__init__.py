"""Evaluation metrics: of `predictions`, of the `evaluation` of a fit, and their `registry`."""
