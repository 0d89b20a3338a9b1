"""What the families share: where results go, where rows come from, and what is prefetched."""
