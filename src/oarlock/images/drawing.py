"""A detector's boxes, drawn on its image."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from oarlock.errors import InputError
from oarlock.formats.atomic import replacing
from oarlock.images.findings import Finding

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_GOLDEN = 0.618  # A step in hue that keeps neighbouring classes far apart.


def format_of(path: Path) -> str:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"cannot draw in {path}: its name must end in {', '.join(_FORMATS)}")
    return _FORMATS[path.suffix.lower()]


def draw(image: Image.Image, findings: Sequence[Finding], path: Path) -> None:
    canvas = Image.new("RGB", image.size)  # With none of the photograph's metadata.
    canvas.paste(image)
    pen, stroke = ImageDraw.Draw(canvas), max(round(max(image.size) / 300), 1)
    font = ImageFont.load_default(max(7 * stroke, 11))
    for score, number, name, box in reversed(findings):  # The best go on top.
        assert box is not None and number is not None
        (left, right), (top, bottom) = sorted(map(round, box[::2])), sorted(map(round, box[1::2]))
        colour = tuple(round(255 * x) for x in colorsys.hsv_to_rgb(number * _GOLDEN % 1, 0.65, 1))
        pen.rectangle((left, top, right, bottom), outline=colour, width=stroke)

        has_glyphs = name and name.isascii() and name.isprintable()  # Pillow's own font has few others.
        caption = f"{str(name)[:40] if has_glyphs else f'class {number}'} {score:.2f}"
        width, height = (side + 2 * stroke for side in pen.textbbox((0, 0), caption, font)[2:])
        x, y = max(min(left, image.width - width), 0), top - height if top >= height else top
        pen.rectangle((x, y, x + width, y + height), fill=colour)
        pen.text((x + stroke, y), caption, "black", font)
    with replacing(path) as file:
        canvas.save(file, format_of(path), quality=95)
