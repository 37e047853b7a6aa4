"""Annotated records, their label schema, and their text formats."""
