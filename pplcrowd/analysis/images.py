"""Plots and thumbnails as data URIs, so that the report is one file."""

import base64
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pplcrowd.data.features.containers import IMAGE_SUFFIXES
from pplcrowd.errors import InputError

_INK, _FAINT = "#1f2937", "#9ca3af"
_STYLE = {
    "svg.fonttype": "none",  # the browser sets the text, and it has fonts for every script
    "svg.hashsalt": "pplcrowd",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.edgecolor": _FAINT,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), _INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), _FAINT),
}
_THUMBNAIL = (176, 176)  # twice the size shown


def plot_uri(draw: Callable[..., Any], size: tuple[float, float]) -> str:
    """`draw(ax=...)` as SVG. It uses neither pyplot nor the user's style, and leaves both as they were."""
    import matplotlib
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.figure import Figure

    defaults = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    svg = io.BytesIO()
    with warnings.catch_warnings(), matplotlib.rc_context(defaults | _STYLE):  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not|Tight layout")
        figure = Figure(figsize=size, dpi=72)
        FigureCanvasSVG(figure)
        draw(ax=figure.subplots())
        figure.tight_layout(pad=0.6)
        figure.set_layout_engine(None)  # or saving would draw everything twice
        figure.savefig(svg, format="svg", dpi=160, metadata=dict.fromkeys(("Date", "Creator", "Type")))
    return _uri("image/svg+xml", svg.getvalue())


def picture_at(content: str) -> Any:
    """The image that `content` is the absolute path of, or None if it is not one. Nothing is fetched."""
    from pplcrowd.data.features.pictures import open_picture

    path, is_share = Path(content), content.startswith(("//", "\\\\"))
    if is_share or not path.is_absolute() or path.suffix.lower() not in IMAGE_SUFFIXES:
        return None
    try:
        return open_picture(path) if path.is_file() else None
    except (InputError, OSError, ValueError):
        return None


def thumbnail_uri(content: str) -> str | None:
    if (image := picture_at(content)) is None:
        return None
    image.thumbnail(_THUMBNAIL)
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=70, comment=b"")
    return _uri("image/jpeg", jpeg.getvalue())


def _uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
