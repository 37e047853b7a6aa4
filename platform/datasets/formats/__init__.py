"""Readers and writers of annotation formats, one per module. `detect.py` selects the reader."""
