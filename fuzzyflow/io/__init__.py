"""Reading files and data frames into tables."""
