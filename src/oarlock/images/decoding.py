"""From an image file's bytes to the picture that a viewer would show, as 8-bit RGB."""

import io
import warnings

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from oarlock.errors import FormatError

MOST_PIXELS = 80_000_000
LONGEST_SIDE = 65_535
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")  # Of Pillow's others, EPS starts a program.
# By EXIF orientation. Pillow's `exif_transpose` also rewrites the other tags, and fails on any that a camera mistyped.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # Our limit is lower, and is an error.


def decode(data: bytes, label: str) -> Image.Image:
    """The first frame, upright, and on white where it is transparent. Errors call the image `label`."""
    too_large = f"{label} has more than {MOST_PIXELS:,} pixels, or a side longer than {LONGEST_SIDE:,}"
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)  # Reads only the header.
        if image.width * image.height > MOST_PIXELS or max(image.size) > LONGEST_SIDE:
            raise FormatError(too_large)
        image.load()
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        rgb = _as_rgb(_as_8_bits(image, label))
        return rgb if turn is None else rgb.transpose(turn)
    except FormatError:
        raise
    except Image.DecompressionBombError:
        raise FormatError(too_large) from None
    except MemoryError:
        raise FormatError(f"{label} does not fit in memory") from None
    except (UnidentifiedImageError, KeyError):  # An older Pillow has no entry for AVIF.
        raise FormatError(f"{label} is not a JPEG, PNG, WebP, AVIF, TIFF, BMP, GIF or PNM image") from None
    except Exception as error:  # Pillow passes on whatever a decoder makes of the damage.
        raise FormatError(f"{label} is a damaged image: {error}") from None


def _as_8_bits(image: Image.Image, label: str) -> Image.Image:
    """Pillow narrows deep colour as it decodes, but would clip deep grey to white."""
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise FormatError(f"{label} holds floats, or signed or 32-bit integers, which do not say what is white")
    if not image.mode.startswith("I"):
        return image
    levels, (bits, *_) = np.asarray(image), getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))
    grey = (levels >> (bits - 8)).astype(np.uint8)
    if "transparency" in image.info:
        grey[levels == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):  # Inks mean little without their profile.
        from PIL import ImageCms

        inks, screen = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        if inks.profile.xcolor_space == "CMYK":  # A converted file may still carry its original's.
            return ImageCms.buildTransform(inks, screen, "CMYK", "RGB").apply(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
