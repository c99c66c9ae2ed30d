"""Reports of results.

`sections` builds a `document` tree from results, `renderers` converts that tree to each output
format, and `plots` draws its figures. `records` provides the same results as JSON and CSV.
"""
