"""Base classes that every model family implements."""
