"""Builders that convert results to the sections of a report document."""
