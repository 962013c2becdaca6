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


def open_picture(picture: Picture, ranges: Ranges | None = None) -> Image.Image:
    """The image in RGB, as a viewer shows it: upright, with transparent parts white.

    One with more than 8 bits a channel is scaled by its type's entry in `ranges`, or else by its own values.
    """
    image = _decode(picture)
    if isinstance(image, np.ndarray):
        black, white = (ranges or {}).get(image.dtype.name) or _range([_extent(image)], image.dtype.name)
        levels = np.nan_to_num((image.astype(np.float64) - black) * (256 / (white - black)))
        image = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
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
        elif (colours := _deep_colours(Path(picture))) is not None:
            return colours
        else:
            with Image.open(picture) as file:
                image = ImageOps.exif_transpose(file)
    except (OSError, ValueError, SyntaxError, png.Error, Image.DecompressionBombError) as error:
        raise InputError(f"The image {picture} cannot be read ({error}). Replace or remove it.") from error
    return np.asarray(image) if image.mode[0] in "IF" else image


def _deep_colours(path: Path) -> np.ndarray | None:
    """(H, W, 3) from a colour PNG or TIFF file with more than 8 bits a channel. Pillow keeps only the top 8."""
    with path.open("rb") as file:
        head = file.read(26)
    if head.startswith(b"\x89PNG") and head[24:] in (b"\x10\x02", b"\x10\x06"):  # 16 bits; RGB or RGBA
        width, height, rows, _ = png.Reader(bytes=path.read_bytes()).read()
        return np.array(list(rows), np.uint16).reshape(height, width, -1)[..., :3]
    if head[:4] in (b"II*\0", b"MM\0*"):
        with tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            if page.samplesperpixel >= 3 and page.bitspersample > 8:
                return np.moveaxis(page.asarray(), page.axes.index("S"), -1)[..., :3]
    return None


def _extent(values: np.ndarray) -> tuple[float, float]:
    """The least and greatest value, but for a few dead or hot pixels."""
    finite = values[np.isfinite(values)]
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
