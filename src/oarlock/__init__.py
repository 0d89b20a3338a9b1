"""Runs saved PaddlePaddle and MindSpore programs with neither framework installed."""
