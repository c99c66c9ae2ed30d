"""Histogram-based split finding, shared by the rule search, boosting and NFHB."""
