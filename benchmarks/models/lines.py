"""lines.py OUT: draws lines of text as a recogniser meets them, in several fonts, sizes and states of wear."""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

COUNT, HEIGHT, WIDTH = 1100, 48, 320
FONTS = ["DejaVuSans.ttf", "DejaVuSans-Bold.ttf", "DejaVuSerif.ttf", "DejaVuSansMono.ttf", "DejaVuSansCondensed.ttf"]
WORDS = [word for word in " ".join(topics.values()).split() if word.isascii() and word.isalpha()]


def draw(rng):
    """As PaddleOCR prepares a crop: scaled to the height, and padded on the right."""
    words = [WORDS[n] for n in rng.integers(len(WORDS), size=4)]
    if rng.random() < 0.4:
        words.insert(rng.integers(3), str(rng.integers(10000)))
    font = ImageFont.truetype(rng.choice(FONTS), int(rng.integers(16, 40)))
    while len(words) > 1 and font.getlength(" ".join(words)) > 8.5 * font.size:
        words.pop()
    ink, paper = tuple(rng.integers(0, 90, 3)), tuple(rng.integers(180, 256, 3))
    image = Image.new("RGB", (int(font.getlength(" ".join(words))) + 8, font.size * 7 // 5), paper)
    ImageDraw.Draw(image).text((4, font.size // 10), " ".join(words), ink, font)
    width = min(image.width * HEIGHT // image.height, WIDTH)
    image = image.filter(ImageFilter.GaussianBlur(rng.random() * 0.8)).resize((width, HEIGHT), Image.BILINEAR)
    pixels = (np.asarray(image) + rng.normal(0, rng.random() * 6, (HEIGHT, width, 3))).clip(0, 255)
    return np.pad(pixels.transpose(2, 0, 1) * (2 / 255) - 1, [(0, 0), (0, 0), (0, WIDTH - width)]).astype("float32")


if __name__ == "__main__":
    try:
        ImageFont.truetype(FONTS[-1])
    except OSError:
        sys.exit("the DejaVu fonts are not installed (in Debian and Ubuntu, they are the package fonts-dejavu)")
    generator = np.random.default_rng(0)
    np.save(Path(sys.argv[1], "lines.npy"), [draw(generator) for _ in range(COUNT)])
