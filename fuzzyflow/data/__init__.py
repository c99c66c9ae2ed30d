"""In-memory tables: schemas, parsing, type inference, splitting and leakage checks."""
