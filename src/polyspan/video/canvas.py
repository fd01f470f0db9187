"""Drawing in metres, with y upwards."""

import functools
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from polyspan.arrays import Array

WIDTH, HEIGHT = 480, 300
FINE = 2  # Pillow's edges are jagged, so it draws this much larger and then shrinks
INK, GREY, PAPER = "#252525", "#969696", "white"


@functools.cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own font lacks signs such as ×."""
    return ImageFont.truetype(_matplotlib_data() / "fonts/ttf/DejaVuSans.ttf", size)


def _matplotlib_data() -> Path:
    """Importing Matplotlib would take a fifth of the time of a short film."""
    spec = find_spec("matplotlib")
    if spec and spec.origin and (usual := Path(spec.origin).with_name("mpl-data")).is_dir():
        return usual
    import matplotlib  # a Linux distribution may keep the data elsewhere

    return Path(matplotlib.get_data_path())


class Canvas:
    def __init__(self, centre: Array, height: float) -> None:
        self.image = Image.new("RGB", (WIDTH * FINE, HEIGHT * FINE), PAPER)
        self.pen = ImageDraw.Draw(self.image)
        self.centre, self.zoom = np.array(centre), self.image.height / height

    def polygon(self, corners: Array, colour: str, outline: str | None = None) -> None:
        self.pen.polygon(self._pixels(corners), colour, outline)

    def line(self, start: Array, end: Array, colour: str) -> None:
        self.pen.line(self._pixels([start, end]), colour, FINE)

    def rod(self, start: Array, end: Array, radius: float, colour: str) -> None:
        """With round ends. One of no length is a disc."""
        size = round(float(np.clip(radius * self.zoom, FINE, HEIGHT)))
        self.pen.line(self._pixels([start, end]), colour, 2 * size + 1)
        for x, y in self._pixels([start, end]):
            self.pen.ellipse((x - size, y - size, x + size, y + size), colour)

    def text(self, place: Array, text: str) -> None:
        self.pen.text(self._pixels([place])[0], text, GREY, font(11 * FINE), "mt")

    def frame(self) -> Array:
        return np.asarray(self.image.reduce(FINE))

    def _pixels(self, points: Array) -> list[tuple[float, float]]:
        pixels = (np.array(points) - self.centre) * (self.zoom, -self.zoom)
        pixels = pixels.clip(-1e5, 1e5) + np.array(self.image.size) / 2  # extreme physics flies far
        return [(x, y) for x, y in pixels.round().tolist()]
