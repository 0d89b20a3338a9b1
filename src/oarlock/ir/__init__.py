"""One small typed SSA form, which every file format is imported into and every device runs."""
