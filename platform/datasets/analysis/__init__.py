"""Corpus statistics and the recall ceiling of each model family."""
