"""Fused ops, as Paddle's own optimiser and its fused layers save them."""
