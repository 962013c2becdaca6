import struct
import zlib

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from pplcrowd import InputError, read_features
from pplcrowd.data import Images
from pplcrowd.data.features.pictures import open_picture
from pplcrowd.data.features.preprocessing import IMAGENET, Preprocessor

RAMP = np.arange(256).reshape(16, 16)


def save_colour_png(path, values):
    """Pillow cannot write 16 bits a colour channel."""

    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0)
    parts = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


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
    "colour PNG": (".png", save_colour_png, lambda grey: np.dstack([16 * grey] * 3)),
    "colour TIFF": (".tif", tifffile.imwrite, lambda grey: np.dstack([16 * grey] * 3).astype(np.uint16)),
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


def test_a_failed_calculation_among_few_numbers_is_no_category(tmp_path):
    table = pd.DataFrame({"item": list("abcd"), "rooms": ["1", "2", "#DIV/0!", "2"]})
    table.to_csv(tmp_path / "features.csv", index=False)
    with pytest.raises(InputError, match="'#DIV/0!' is a failed calculation"):
        read_features(tmp_path / "features.csv")
    with pytest.raises(InputError, match="item 'c', column 'rooms'"):
        Preprocessor().fit_transform(table.set_index("item"))
