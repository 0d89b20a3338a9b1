"""Element-wise chains, copies, reductions, indexing and ranking."""
