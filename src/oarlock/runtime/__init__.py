"""Scopes, plans and their execution: each piece of work is done once, at the slowest rate that it can be."""
