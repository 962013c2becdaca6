from functools import partial

import numpy as np
import pandas as pd
import png
import pytest
import tifffile
from PIL import Image

from pplcrowd import InputError, read_features
from pplcrowd.data import Images
from pplcrowd.data.features.pictures import open_picture
from pplcrowd.data.features.preprocessing import IMAGENET, Preprocessor

RAMP = np.arange(256).reshape(16, 16)


def save_png(path, values):
    """Pillow cannot write 16 bits in several channels."""
    mode = {2: "LA", 3: "RGB", 4: "RGBA"}[values.shape[-1]]
    png.from_array(values.reshape(len(values), -1).tolist(), f"{mode};16").save(path)


def save_lzw(path, values):
    """Nor can tifffile write LZW by itself. Each byte is its own code here, and 256 starts the table anew."""
    rows = [[256, *row.astype("<u2").tobytes()] for row in values]
    bits = "".join(f"{code:09b}" for row in [*rows, [257]] for code in row)
    strip = int(bits + "0" * (-len(bits) % 8), 2).to_bytes(-(-len(bits) // 8))
    tifffile.imwrite(path, iter([strip]), shape=values.shape, dtype="u2", compression="zlib")
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["Compression"].overwrite(tifffile.COMPRESSION.LZW)


def save_with_pillow(path, values):
    Image.fromarray(values).save(path)


DEEP = {
    "16 bits": (".png", save_with_pillow, lambda grey: (257 * grey).astype(np.uint16)),
    "12 bits in 16": (".png", save_with_pillow, lambda grey: (16 * grey).astype(np.uint16)),
    "a narrow band": (".tif", save_with_pillow, lambda grey: (30_000 + 4 * grey).astype(np.uint16)),
    "signed": (".tif", tifffile.imwrite, lambda grey: (8 * grey - 1024).astype(np.int16)),
    "32 bits": (".tif", save_with_pillow, lambda grey: (4096 * grey).astype(np.int32)),
    "floats to 1": (".tif", save_with_pillow, lambda grey: (grey / 255).astype(np.float32)),
    "tiny floats": (".tif", save_with_pillow, lambda grey: (grey * 1e-7).astype(np.float32)),
    "colour PNG": (".png", save_png, lambda grey: np.dstack([16 * grey] * 3)),
    "colour TIFF": (".tif", tifffile.imwrite, lambda grey: np.dstack([16 * grey] * 3).astype(np.uint16)),
    "BigTIFF": (
        ".tif",
        partial(tifffile.imwrite, bigtiff=True),
        lambda grey: np.dstack([16 * grey] * 3).astype("u2"),
    ),
    "LZW": (".tif", save_lzw, lambda grey: np.dstack([257 * grey] * 3)),
    "CMYK": (
        ".tif",
        partial(tifffile.imwrite, photometric="separated"),
        lambda grey: np.dstack([65535 - 257 * grey] * 3 + [0 * grey]).astype("u2"),
    ),
    "doubles": (".tif", tifffile.imwrite, lambda grey: grey / 255),
    "unsigned 32 bits": (".tif", tifffile.imwrite, lambda grey: (2**24 * grey).astype(np.uint32)),
    "grey and alpha": (".png", save_png, lambda grey: np.dstack([16 * grey, 65535 + 0 * grey])),
}


@pytest.mark.parametrize("form", DEEP)
def test_a_deep_image_reads_as_its_8_bit_twin_and_a_dim_one_stays_dim(form, tmp_path):
    suffix, save, deepen = DEEP[form]
    for name, grey in (("bright", RAMP), ("dim", RAMP // 4)):
        save(tmp_path / f"{name}{suffix}", deepen(grey))
    np.testing.assert_allclose(
        np.asarray(open_picture(tmp_path / f"bright{suffix}"), int)[..., 0], RAMP, atol=1
    )
    preprocessor = Preprocessor()
    preprocessor.fit_transform(Images(tmp_path))
    alone = Preprocessor.from_state(*preprocessor.get_state()).transform(Images([tmp_path / f"dim{suffix}"]))
    expected = IMAGENET(np.tile(RAMP // 4, (1, 3, 1, 1)).astype(np.uint8))
    np.testing.assert_allclose(alone.take(np.arange(1)), expected, atol=0.02)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_image_is_turned_upright_and_is_white_where_it_is_clear(orientation, tmp_path):
    pixels = np.dstack([RAMP, RAMP.T, 255 - RAMP, 255 * (RAMP % 7 > 0)])[:12]
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(pixels.astype("u1")).save(tmp_path / "8.png", exif=exif)
    tifffile.imwrite(tmp_path / "16.tif", (257 * pixels).astype("u2"), extratags=[(274, "H", 1, orientation)])
    np.testing.assert_array_equal(open_picture(tmp_path / "16.tif"), open_picture(tmp_path / "8.png"))


def test_a_failed_calculation_among_few_numbers_is_no_category(tmp_path):
    table = pd.DataFrame({"item": list("abcd"), "rooms": ["1", "2", "#DIV/0!", "2"]})
    table.to_csv(tmp_path / "features.csv", index=False)
    with pytest.raises(InputError, match="'#DIV/0!' is a failed calculation"):
        read_features(tmp_path / "features.csv")
    with pytest.raises(InputError, match="item 'c', column 'rooms'"):
        Preprocessor().fit_transform(table.set_index("item"))
