"""Draw the figure of docs/model.md: python scripts/draw_ridge_layer.py"""

from itertools import pairwise
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Patch

FILE = Path(__file__).parents[1] / "docs" / "images" / "ridge_layer.png"
LEARNED, EXACT, DATA = "#fde3c0", "#d3e5f7", "#eeeeee"
WIDTH, HEIGHT = 3.0, 1.1  # of a box

# Each box's centre, colour, title and text.
BOXES = [
    (0, 6.6, DATA, "Columns", "tokens, ARD weights,\nhyperparameters"),
    (4, 6.6, DATA, "Context rows", "cells, tokens, estimate,\nand their labels"),
    (8, 6.6, DATA, "Query rows", "cells, tokens, estimate"),
    (0, 4.8, LEARNED, "1. KernelParams", "length scales and variances\nof the kernel's terms"),
    (4, 4.8, LEARNED, "1. KernelInputs", "points, amplitudes, noise,\npseudo-labels $y$"),
    (8, 4.8, LEARNED, "KernelInputs", "points, amplitudes, noise"),
    (
        0,
        3,
        EXACT,
        "3. marginal_likelihood_grads",
        "data_fit \N{MINUS SIGN} complexity,\nNewton step",
    ),
    (
        4,
        3,
        EXACT,
        "2. solve_context",
        "$\\alpha = A^{-1} y$\nloo_pred $= y_i - \\alpha_i / [A^{-1}]_{ii}$",
    ),
    (8, 3, EXACT, "predict_queries", "layer_pred $= k_*^\\top \\alpha$"),
    (
        0,
        1.2,
        LEARNED,
        "3. HyperparameterUpdate",
        "new tokens, ARD weights,\nhyperparameters, mixing",
    ),
    (4, 1.2, LEARNED, "4. RowUpdate", "a gate moves the estimate\ntowards loo_pred"),
    (8, 1.2, LEARNED, "RowUpdate", "a gate moves the estimate\ntowards layer_pred"),
    (0, -0.6, DATA, "Columns", "for the next layer"),
    (4, -0.6, DATA, "Context rows", "with mixed cells,\nfor the next layer"),
    (8, -0.6, DATA, "Query rows", "with mixed cells,\nfor the next layer"),
]
# Each arrow's start, end and label.
ARROWS = [
    *[
        ((x, top - HEIGHT / 2), (x, bottom + HEIGHT / 2), "")
        for x in (0, 4, 8)
        for top, bottom in pairwise((6.6, 4.8, 3, 1.2, -0.6))
        if (x, top) != (0, 4.8)
    ],
    ((1.5, 4.8), (2.5, 4.8), "params"),
    ((2.5, 3), (1.5, 3), "solution"),
    ((1.5, 0.9), (2.5, -0.3), "        mix"),
    ((5.5, 4.8), (6.5, 4.8), "params"),
    ((5.5, 3), (6.5, 3), "posterior"),
    ((5.5, 1.2), (6.5, 1.2), "errors"),
    ((5.5, -0.6), (6.5, -0.6), "mix"),
]


def main() -> None:
    """Draw the boxes and arrows, and save the picture."""
    figure = Figure(figsize=(10, 7.6), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(-1.7, 9.7), ylim=(-1.3, 7.8))
    axes.axis("off")
    for x, y, colour, title, text in BOXES:
        corner = x - WIDTH / 2, y - HEIGHT / 2
        style = "round,pad=0,rounding_size=0.1"
        axes.add_patch(FancyBboxPatch(corner, WIDTH, HEIGHT, boxstyle=style, fc=colour, ec="0.4"))
        axes.text(x, y + 0.32, title, ha="center", va="center", weight="bold")
        axes.text(x, y - 0.16, text, ha="center", va="center")
    for start, end, label in ARROWS:
        axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": "0.2"})
        above = (start[0] + end[0]) / 2, (start[1] + end[1]) / 2 + 0.1
        axes.text(*above, label, ha="center", size=9)
    axes.text(2, 7.45, "encode: once for each table", ha="center", size=13)
    axes.text(8, 7.45, "decode: for any queries", ha="center", size=13)
    legend = {"has learned weights": LEARNED, "linear algebra, no weights": EXACT, "state": DATA}
    handles = [Patch(fc=colour, ec="0.4", label=label) for label, colour in legend.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(FILE, dpi=110)


if __name__ == "__main__":
    main()
