"""Figures for reports.

These modules import matplotlib, which is slow to load. Section builders import them lazily and
call them only inside `Plot.draw`, so terminal and Markdown output never load it.
"""
