"""Predicting over a folder of files, in this process or on Ray."""
