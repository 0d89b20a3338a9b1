"""What training cells hold: losses, optimizers and gradient operators."""
