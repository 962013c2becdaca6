"""Opening an image file the same way everywhere."""

from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import png
import tifffile
from PIL import Image, ImageOps

from pplcrowd.data.features.scaling import sample_rows
from pplcrowd.errors import InputError

Picture = str | PathLike | Image.Image
Ranges = dict[str, list[float]]
"""By the type of an image's values, those that become black and white."""
CACHE_BYTES = 2**28
_STRAY_PIXELS = 0.001
_PILLOWS_GREYS = (np.uint16, np.int16, np.int32, np.float32)
_ORIENTATION = 274  # the number of the EXIF tag
_FLIPS = ((), (1,), (0, 1), (0,))


def open_picture(picture: Picture, ranges: Ranges | None = None) -> Image.Image:
    """The image in RGB, as a viewer shows it: upright, with transparent parts white.

    One with more than 8 bits a channel is scaled by its type's entry in `ranges`, or else by its own values.
    """
    image = _decode(picture)
    if isinstance(image, np.ndarray):
        black, white = (ranges or {}).get(image.dtype.name) or _range([_extent(image)], image.dtype.name)
        levels = (np.ma.filled(image.astype(np.float64), white) - black) * (256 / (white - black))
        image = Image.fromarray(np.nan_to_num(levels).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def sampled_ranges(pictures: Sequence[Picture]) -> Ranges:
    """One range for each type of deep image in a sample of these, so that their brightness stays comparable."""
    extents = defaultdict(list)
    for image in (_decode(pictures[row]) for row in sample_rows(len(pictures), 1, most=256)):
        if isinstance(image, np.ndarray):
            extents[image.dtype.name].append(_extent(image))
    return {dtype: _range(found, dtype) for dtype, found in extents.items()}


def _decode(picture: Picture) -> Image.Image | np.ndarray:
    """An image of 8 bits a channel, or the values of a deeper one, which Pillow would clip to white or black."""
    try:
        if isinstance(picture, Image.Image):
            image = picture
        elif (values := _deep_values(Path(picture))) is not None:
            return values
        else:
            with Image.open(picture) as file:
                image = ImageOps.exif_transpose(file)
    except (OSError, ValueError, SyntaxError, png.Error, Image.DecompressionBombError) as error:
        raise InputError(f"The image {picture} cannot be read ({error}). Replace or remove it.") from error
    return np.asarray(image) if image.mode[0] in "IF" else image


def _deep_values(path: Path) -> np.ndarray | None:
    """The values of a PNG or TIFF file of which Pillow would keep only the top 8 bits, or misread the type."""
    with path.open("rb") as file:
        head = file.read(26)
    # A PNG's header ends with the bits of a channel and a code for the channels: RGB, grey and alpha, or RGBA.
    if head.startswith(b"\x89PNG") and head[24:] in (b"\x10\x02", b"\x10\x04", b"\x10\x06"):
        width, height, rows, about = png.Reader(bytes=path.read_bytes()).read()
        values = np.array(list(rows), np.uint16).reshape(height, width, -1)
        with Image.open(path) as image:
            return _as_shown(values, about["alpha"], image.getexif().get(_ORIENTATION, 1))
    if head[:2] in (b"II", b"MM"):
        with tifffile.TiffFile(path) as tiff:
            return _deep_tiff(tiff.pages.first, path)
    return None


def _deep_tiff(page: tifffile.TiffPage, path: Path) -> np.ndarray | None:
    is_plain = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
    if (
        page.bitspersample <= 8
        or not is_plain
        or (page.samplesperpixel == 1 and page.dtype in _PILLOWS_GREYS)
    ):
        return None
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:  # LZW, unless imagecodecs is installed
        with Image.open(path) as image:
            return np.asarray(ImageOps.exif_transpose(image).convert("RGB"), np.uint16) << 8
    values = page.asarray()
    values = np.moveaxis(values, page.axes.index("S"), -1) if "S" in page.axes else values[..., None]
    has_alpha = bool(page.extrasamples) and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED
    return _as_shown(values, has_alpha, page.tags.valueof(_ORIENTATION, 1))


def _as_shown(values: np.ndarray, has_alpha: bool, orientation: int) -> np.ndarray:
    """(H, W) or (H, W, 3) from (H, W, channels): upright by the EXIF `orientation`, and masked where it is clear."""
    if 1 < orientation <= 8:
        values = np.flip(values.swapaxes(0, 1) if orientation > 4 else values, _FLIPS[(orientation - 1) % 4])
    clear = np.broadcast_to(has_alpha & (values[..., -1:] == 0), values.shape)
    return np.ma.masked_array(values, clear)[..., slice(3) if values.shape[-1] >= 3 else 0]


def _extent(values: np.ndarray) -> tuple[float, float]:
    """The least and greatest value, but for a few dead or hot pixels."""
    finite = np.ma.masked_invalid(values).compressed()
    if not finite.size:
        return 0.0, 0.0
    low, high = np.quantile(finite.astype(np.float64), [_STRAY_PIXELS, 1 - _STRAY_PIXELS])
    return (float(low), float(high)) if high > low else (float(finite.min()), float(finite.max()))


def _range(extents: list[tuple[float, float]], dtype: str) -> list[float]:
    """Black and white: 0 and a power of two, as for 12 bits in 16, if the images span a quarter of that."""
    low, high = min(extent[0] for extent in extents), max(extent[1] for extent in extents)
    nominal = 1.0 if dtype.startswith("float") and high <= 1 else 2.0 ** max(8, int(high).bit_length())
    if low == high or (low >= 0 and high - low >= nominal / 4):
        return [0.0, nominal]
    return [low, high]


def square_side(pictures: Sequence[Picture], most: int) -> int:
    """The side to resize these images to: their usual shorter side, but at most `most`."""
    return min(most, int(np.median([min(open_picture(picture).size) for picture in pictures])))


class Pixels:
    """Reads image files as (B, 3, side, side) uint8, keeping what it decoded up to a fixed memory."""

    def __init__(self, pictures: Sequence[Picture], side: int, ranges: Ranges):
        self.pictures = pictures
        self.side, self.ranges = side, ranges
        self._decoded: dict[int, np.ndarray] = {}

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([self._read(row) for row in rows.tolist()])

    def _read(self, row: int) -> np.ndarray:
        if row in self._decoded:
            return self._decoded[row]
        image = open_picture(self.pictures[row], self.ranges).resize(
            (self.side, self.side), Image.Resampling.BILINEAR
        )
        pixels = np.ascontiguousarray(np.asarray(image).transpose(2, 0, 1))
        if (len(self._decoded) + 1) * pixels.nbytes <= CACHE_BYTES:
            self._decoded[row] = pixels
        return pixels
