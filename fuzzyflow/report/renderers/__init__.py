"""Renderers that convert a report document to one output format each."""
