"""The grammar of the `.ff` language."""
