"""Export of a RuleBase as Python, SQL, JavaScript, FLL or FIS."""
