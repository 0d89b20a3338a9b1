"""Ops on packed sequences (LoD)."""
