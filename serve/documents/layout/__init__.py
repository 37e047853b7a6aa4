"""Reconstruct paragraphs from lines and pages, independently of the file format."""
