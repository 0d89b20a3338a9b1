"""Element-wise chains, copies, reductions and indexing."""
