"""Calibration of cutoffs and margins on out-of-fold predictions."""
