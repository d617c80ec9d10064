"""Pages of aligned faces, on which a wrong face, crop or label is seen at a glance."""

import importlib.metadata
import io
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from jfer.media.opening import Frame

SIDE = 128

_COLUMNS, _ROWS = 12, 10
_GAP, _LINE = 6, 13
_WIDTH, _HEIGHT = SIDE + _GAP, SIDE + 2 * _LINE + 2 * _GAP
_FONT = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"
_WARNING = "#c62828"


class Tile(NamedTuple):
    """One sample on a page. It has no face if it cannot be used."""

    face: Frame | None
    label: str
    name: str
    has_problem: bool


def _shortened(text: str, font: ImageFont.FreeTypeFont) -> str:
    """The end of a text that is too long, since that is where file names differ."""
    text = " ".join(text.split())[-40:]
    while font.getlength(text) > SIDE:
        text = "…" + text[2:]
    return text


def _page(tiles: Sequence[Tile], font: ImageFont.FreeTypeFont) -> Image.Image:
    columns, rows = min(len(tiles), _COLUMNS), math.ceil(len(tiles) / _COLUMNS)
    page = Image.new("RGB", (columns * _WIDTH + _GAP, rows * _HEIGHT + _GAP), "white")
    draw = ImageDraw.Draw(page)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, _COLUMNS)
        x, y = _GAP + column * _WIDTH, _GAP + row * _HEIGHT
        if tile.face is None:
            draw.text((x + SIDE / 2, y + SIDE / 2), "cannot be used", _WARNING, font, anchor="mm")
        else:
            page.paste(Image.fromarray(tile.face), (x, y))
        if tile.has_problem:
            draw.rectangle((x, y, x + SIDE - 1, y + SIDE - 1), outline=_WARNING, width=3)
        for line, text in enumerate(filter(None, (tile.label, tile.name))):
            draw.text((x, y + SIDE + 2 + line * _LINE), _shortened(text, font), "black", font)
    return page


def pages(tiles: Iterator[Tile]) -> Iterator[tuple[str, bytes]]:
    """Each page's name and PNG as soon as it is full, so any number takes the same memory."""
    # Importing Matplotlib only to ask for its folder would take a fifth of a second.
    font_file = importlib.metadata.distribution("matplotlib").locate_file(_FONT)
    font = ImageFont.truetype(str(font_file), 10)
    for number, page in enumerate(
        itertools.batched(tiles, _COLUMNS * _ROWS, strict=False), start=1
    ):
        content = io.BytesIO()
        _page(page, font).save(content, "PNG", compress_level=1)
        yield f"faces-{number}.png", content.getvalue()
