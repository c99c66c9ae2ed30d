"""Stages that partition columns into intervals and linguistic terms.

Section numbers refer to the paper (Piñero et al., 2003), which docs/methods.md cites in full.
"""
