"""Films side by side, under their labels and running returns."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing

from PIL import Image, ImageDraw

from polyspan.envs.episodes import Episode
from polyspan.pictures import ACCENT
from polyspan.video.canvas import GREY, INK, PAPER, WIDTH, font
from polyspan.video.filming import Film

TITLE, LABEL, MARGIN = 30, 28, 10  # pixels


def side_by_side(
    title: str, panels: Mapping[str, tuple[Film, Episode]], hold: int
) -> Iterator[Image.Image]:
    """An episode that has ended stands still, and the last frame stays for `hold` more."""
    films = [film for film, _ in panels.values()]
    height = TITLE + LABEL + max(film.size[1] for film in films)
    blank = Image.new("RGB", (WIDTH * len(films), height + height % 2), PAPER)  # H.264 needs even
    pen = ImageDraw.Draw(blank)
    pen.text((MARGIN, 8), _fitted(title, 14, blank.width - 2 * MARGIN), INK, font(14))
    for index, label in enumerate(panels):
        pen.text((index * WIDTH + MARGIN, TITLE + 3), _fitted(label, 17, 190), ACCENT, font(17))
    with ExitStack() as stack:
        reels = [stack.enter_context(closing(film.shots())) for film in films]
        for number in range(max(film.count for film in films) + hold):
            frame = blank.copy()
            pen = ImageDraw.Draw(frame)
            for index, (film, episode) in enumerate(panels.values()):
                shot, left = next(reels[index]), index * WIDTH
                failed = episode.fault and number >= film.count - 1
                total = "failed" if failed else f"return {_rounded(shot.total)}"
                frame.paste(shot.image, (left, TITLE + LABEL))
                pen.text((left + 210, TITLE + 6), f"step {shot.step:,}", GREY, font(14))
                pen.text((left + 320, TITLE + 3), total, INK, font(17))
                if index:
                    pen.line((left, TITLE, left, frame.height), GREY)
            yield frame


def _fitted(text: str, size: int, width: int) -> str:
    text = " ".join(text.split())[:200]
    while font(size).getlength(text) > width:
        text = text[:-2] + "…"
    return text


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"
