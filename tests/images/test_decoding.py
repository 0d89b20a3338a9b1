"""Photographs as people have them decode to the clean picture."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

import oarlock
from oarlock.images.decoding import decode
from tests.images.pictures import encoded, picture

CLEAN = picture(6, 9)
GREY = CLEAN[..., 0]
STORED = {  # What a camera stores for each EXIF orientation.
    1: CLEAN,
    2: CLEAN[:, ::-1],
    3: CLEAN[::-1, ::-1],
    4: CLEAN[::-1],
    5: CLEAN.swapaxes(0, 1),
    6: np.rot90(CLEAN),
    7: CLEAN[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(CLEAN, -1),
}


def decoded(data):
    return np.asarray(decode(data, "photo"))


def png(width, height, depth, kind, rows=b""):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED)
def test_a_picture_is_turned_upright(orientation, format):
    data = encoded(STORED[orientation], format, exif=turned(orientation), lossless=True)
    np.testing.assert_array_equal(decoded(data), CLEAN)


@pytest.mark.parametrize("other_tag", [(296, 3, 1, b"\2"), (296, 2, 4, b"abc"), (282, 2, 3, b"72")])
def test_a_jpeg_is_turned_upright_even_if_other_tags_have_the_wrong_type(other_tag):
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIIHHI4sI", 8, 2, 274, 3, 1, 6, *other_tag, 0)
    stored = decoded(encoded(CLEAN, "JPEG"))
    np.testing.assert_array_equal(decoded(encoded(CLEAN, "JPEG", exif=exif)), np.rot90(stored, -1))


@pytest.mark.parametrize(
    "data",
    [
        encoded(Image.fromarray(CLEAN).convert("RGBA")),
        encoded(Image.fromarray(CLEAN).quantize()),
        encoded(Image.fromarray(CLEAN).quantize(), "GIF"),
        encoded(Image.fromarray(CLEAN).convert("CMYK"), "TIFF"),
        encoded(
            Image.fromarray(CLEAN).convert("CMYK"),
            "TIFF",
            icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        ),
        encoded(CLEAN, "BMP"),
        png(9, 6, 16, 2, b"".join(b"\0" + row.repeat(2).tobytes() for row in CLEAN)),
    ],
    ids=["alpha", "palette", "gif", "cmyk", "cmyk with a stray profile", "bmp", "16 bits"],
)
def test_other_forms_of_colour_give_the_same_pixels(data):
    np.testing.assert_array_equal(decoded(data), CLEAN)


def test_a_cmyk_jpeg_is_not_inverted():
    data = encoded(Image.new("RGB", (8, 8), (200, 100, 30)).convert("CMYK"), "JPEG", quality=100)
    np.testing.assert_allclose(decoded(data)[0, 0], (200, 100, 30), atol=1)


@pytest.mark.parametrize(
    "data",
    [
        encoded(GREY),
        encoded(Image.fromarray(GREY).convert("LA")),
        encoded(GREY.astype("<u2") * 257),
        encoded(GREY.astype("<u2") * 257, "TIFF"),
        encoded((GREY.astype("u2") << 8).astype(">u2"), "TIFF"),
        b"P5 9 6 65535\n" + GREY.repeat(2).tobytes(),
    ],
    ids=["grey", "with alpha", "16 bits", "tiff", "big-endian tiff", "pgm"],
)
def test_grey_fills_three_channels(data):
    np.testing.assert_array_equal(decoded(data), np.dstack([GREY] * 3))


def test_what_is_transparent_is_white():
    ink = np.array([[[0, 0, 0, 0], [0, 0, 0, 255], [0, 0, 0, 51]]], np.uint8)
    assert decoded(encoded(ink))[0, :, 0].tolist() == [255, 0, 204]
    keyed = np.array([[3, 0]], np.uint8)
    for image in (keyed, keyed.astype("u2"), Image.fromarray(keyed).convert("P")):
        assert decoded(encoded(image, transparency=3))[0, :, 0].tolist() == [255, 0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is not a JPEG"),
        (encoded(CLEAN, "EPS"), "is not a JPEG"),
        (encoded(picture(64, 64), "JPEG")[:-500], "is a damaged image"),
        (encoded(picture(64, 64))[:-500], "is a damaged image"),
        (encoded(GREY.astype(np.float32), "TIFF"), "holds floats"),
        (encoded(GREY.astype(np.int32), "TIFF"), "holds floats"),
        *[(png(*size, 8, 0), "has more than 80,000,000") for size in [(9000, 9000), (10**4, 10**4), (1, 70_000)]],
        (png(60_000, 60_000, 8, 0), "has more than 80,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")  # Pytest drops the module's own filter.
def test_a_bad_image_is_refused(data, message):
    with pytest.raises(oarlock.FormatError, match=f"^photo {message}"):
        decoded(data)
