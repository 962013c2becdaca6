"""Opening an image file the same way everywhere."""

from collections.abc import Sequence
from os import PathLike

import numpy as np
from PIL import Image, ImageOps

from pplcrowd.errors import InputError

Picture = str | PathLike | Image.Image
CACHE_BYTES = 2**28


def open_picture(picture: Picture) -> Image.Image:
    """The image in RGB, as a viewer shows it: upright, with transparent parts white."""
    if isinstance(picture, Image.Image):
        return _to_rgb(picture)
    try:
        with Image.open(picture) as image:
            return _to_rgb(ImageOps.exif_transpose(image))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"The image {picture} cannot be read ({error}). Replace or remove it.") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # Pillow would clip 16-bit greys to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def square_side(pictures: Sequence[Picture], most: int) -> int:
    """The side to resize these images to: their usual shorter side, but at most `most`."""
    return min(most, int(np.median([min(open_picture(picture).size) for picture in pictures])))


class Pixels:
    """Reads image files as (B, 3, side, side) uint8, keeping what it decoded up to a fixed memory."""

    def __init__(self, pictures: Sequence[Picture], side: int):
        self.pictures = pictures
        self.side = side
        self._decoded: dict[int, np.ndarray] = {}

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([self._read(row) for row in rows.tolist()])

    def _read(self, row: int) -> np.ndarray:
        if row in self._decoded:
            return self._decoded[row]
        image = open_picture(self.pictures[row]).resize((self.side, self.side), Image.Resampling.BILINEAR)
        pixels = np.ascontiguousarray(np.asarray(image).transpose(2, 0, 1))
        if (len(self._decoded) + 1) * pixels.nbytes <= CACHE_BYTES:
            self._decoded[row] = pixels
        return pixels
