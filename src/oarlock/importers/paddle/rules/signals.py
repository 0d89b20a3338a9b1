"""Fourier transforms, framing and complex numbers."""
