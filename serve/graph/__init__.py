"""Build one entity graph from the records of one or more reports."""
