"""Errors, settings, paths and file I/O that every layer shares."""
