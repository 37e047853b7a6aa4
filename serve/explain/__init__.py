"""Classify the relation between two mentions, and explain it with LIME."""
