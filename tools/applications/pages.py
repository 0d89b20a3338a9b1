"""pages.py FOLDER WIDTHxHEIGHT...: draws a page of seeded words at each size, in the font that Pillow carries."""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

TEXT = """
the crew rowed under a stone bridge before dawn and tied up at the north quay where barges unload
grain timber rope and salt Harbour Master Ticket Invoice Total March 17 365 2048 94.25
"""
WORDS = TEXT.split()
MARGIN = 24
SPACE = "  "  # This font's is narrow.


def line_of(rng, font, room):
    words = [rng.choice(WORDS)]
    while font.getlength(SPACE.join([*words, word := rng.choice(WORDS)])) < room:
        words.append(word)
    return SPACE.join(words)


def draw_page(width, height):
    """Lines differ in size and length, and now and then one is upside down, for the direction classifier."""
    rng, page, top = random.Random(width * height), Image.new("L", (width, height), 255), MARGIN
    while top + 2 * (size := rng.choice([22, 26, 30, 36])) < height:
        font = ImageFont.load_default(size)
        text = line_of(rng, font, (width - 2 * MARGIN) * rng.uniform(0.3, 1))
        strip = Image.new("L", (round(font.getlength(text)) + 2, size * 4 // 3), 255)
        ImageDraw.Draw(strip).text((0, 0), text, 0, font)
        page.paste(strip.rotate(180) if rng.random() < 0.1 else strip, (MARGIN, top))
        top += 2 * size
    return page


if __name__ == "__main__":
    for name in sys.argv[2:]:
        draw_page(*map(int, name.split("x"))).save(Path(sys.argv[1], f"{name}.png"), optimize=True)
