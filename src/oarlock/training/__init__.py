"""Programs that oarlock derives from a file: a training step for an inference model, and a training step's test."""
