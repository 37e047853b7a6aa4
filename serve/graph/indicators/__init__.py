"""Indicator nodes: their roles, their ports, and the host artifacts that no model labels."""
