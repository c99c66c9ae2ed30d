"""Export as one portable SQL query."""
