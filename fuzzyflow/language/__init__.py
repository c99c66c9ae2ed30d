"""The `.ff` language: parser, checker and compiler. Imports no numeric library."""
