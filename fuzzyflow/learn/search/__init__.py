"""The rule search of `sugeno`. `greedy.search_rules` lists its steps."""
