"""The options of every stage, data source, split and test. Imports no third-party library."""
