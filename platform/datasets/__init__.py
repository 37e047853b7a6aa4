"""Corpus loading by name or path: sources, file formats, splits and caching."""
