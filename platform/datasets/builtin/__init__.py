"""Builders of the corpora that `--data` accepts by name."""
