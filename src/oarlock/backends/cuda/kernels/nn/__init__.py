"""Attention, normalisation, pooling and resizing."""
