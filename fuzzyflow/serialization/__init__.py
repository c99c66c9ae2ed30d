"""Conversion of a RuleBase to and from the text of a `.ff` model file."""
