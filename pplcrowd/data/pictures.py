"""Opening an image file the same way everywhere."""

from os import PathLike

import numpy as np
from PIL import Image, ImageOps

from pplcrowd.errors import InputError

Picture = str | PathLike | Image.Image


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
