"""The fuzzy model: membership functions, variables, conditions, rules and inference."""
