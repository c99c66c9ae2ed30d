"""Baseline models for comparison: neural networks and scikit-learn estimators."""
