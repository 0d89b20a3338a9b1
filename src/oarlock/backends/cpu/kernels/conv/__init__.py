"""Convolutions, and the ways to run several as one."""
