"""The Python API: the scikit-learn estimators, and `compare`."""
