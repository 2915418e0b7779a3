"""One bar chart, drawn with Pillow.

Matplotlib takes 0.7 s to load and draw, which would slow a small `mtp predict` by a quarter.
"""

from collections.abc import Mapping
from importlib.metadata import distribution
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from mini_tabpfn.reporting.plots import COLOURS
from mini_tabpfn.reporting.text import as_text

FONT = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"
LINE, LONGEST_BAR, LONGEST_LABEL = 22, 320, 40  # pixels, pixels, letters


def draw_bars(path: Path, title: str, counts: Mapping[str, int]) -> None:
    font = ImageFont.truetype(str(distribution("matplotlib").locate_file(FONT)), 13)
    labels = [as_text(label)[:LONGEST_LABEL] for label in counts]
    left = LINE + round(max(map(font.getlength, labels)))
    image = Image.new("RGB", (left + LONGEST_BAR + 4 * LINE, LINE * (len(labels) + 2)), "white")
    draw = ImageDraw.Draw(image)
    draw.text((left, LINE / 2), title, "black", font, anchor="lm")
    for line, (label, count) in enumerate(zip(labels, counts.values(), strict=True)):
        middle, right = LINE * (line + 1.7), left + LONGEST_BAR * count / max(counts.values())
        draw.text((left - 8, middle), label, "black", font, anchor="rm")
        draw.rectangle((left, middle - 8, right, middle + 8), COLOURS[0])
        draw.text((right + 6, middle), f"{count:,}", "black", font, anchor="lm")
    image.save(path)
