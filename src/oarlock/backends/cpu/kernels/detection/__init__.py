"""What detectors do with boxes."""
