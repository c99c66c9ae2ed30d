"""A genetic algorithm for two objectives. It has no dependency on fuzzy sets.

Section numbers refer to the sources in docs/methods.md: the paper (Piñero et al., 2003) and the
thesis chapter.
"""
