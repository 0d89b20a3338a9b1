"""Layers other than products and convolutions."""
