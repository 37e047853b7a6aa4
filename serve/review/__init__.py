"""Corrections to a graph. Each also edits the records, so that a review is training data."""
