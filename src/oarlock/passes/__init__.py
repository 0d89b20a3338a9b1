"""Rewrites of the IR that keep its meaning. Each device chooses the ones that suit its kernels."""
