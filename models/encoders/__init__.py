"""Pretrained encoders and static word embeddings behind one `Encoder` interface."""
