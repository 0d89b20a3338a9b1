"""Seeded pictures, which tools/differential/image_preparation.py also gives to Paddle's tools."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

FIXTURES = Path(__file__).parent / "fixtures"
CLASSIFIER, DETECTOR = FIXTURES / "classifier", FIXTURES / "detector"
SIZES = [(131, 203), (96, 80), (21, 29), (15, 1100)]  # The second is twice a target, and the last is a long line.


def picture(height, width):
    """Noise, in which any other filter or a sample that is a little off shows. A bit generator's stream is stable."""
    return (np.random.PCG64([height, width]).random_raw((height, width, 3)) >> 56).astype(np.uint8)


def spread(array):
    return array.ravel()[np.linspace(0, array.size - 1, 397).astype(int)]


def encoded(image, format="PNG", **settings):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **settings)
    return file.getvalue()


def save(path, *colours, size=(40, 60)):
    """A picture of upright stripes."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    stripes = np.array([ImageColor.getrgb(colour) for colour in colours], np.uint8)
    Image.fromarray(stripes.repeat(size[1] // len(colours), 0)[None].repeat(size[0], 0)).save(path)
    return path
