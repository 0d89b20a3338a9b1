"""Data-parallel training: each worker takes a share of the batch, and together they take one worker's step.

`partition` turns a step's graph into one worker's part of it, by the rules in `lines` and `cuts`. `worker` runs that in
a Ray actor, with `collective` for the sums. `crew` starts and calls the actors, and `team` outlasts their deaths.
"""
