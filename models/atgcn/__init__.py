"""ATGCN: joint extraction with an attention graph and a bidirectional GCN."""
