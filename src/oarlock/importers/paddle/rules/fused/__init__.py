"""Fused ops, as Paddle's own optimiser and its fused layers save them."""

from oarlock.importers.paddle.rules.fused import layers, optimised  # noqa: F401
