"""TabNet's masks in a report: one heat map per step, and the diagnostics."""

import numpy as np
import pandas as pd

from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.text import as_text
from mini_tabpfn.tabnet.explanation import Explanation

MAX_ROWS, MAX_COLUMNS, MAX_LETTERS = 50, 20, 30  # so that the heat maps stay legible


def add_masks(report: Report, explanation: Explanation) -> None:
    """Add a section that shows which columns each of TabNet's steps attends to, row by row."""
    top = np.argsort(-explanation.importances.mean(0), kind="stable")[:MAX_COLUMNS]
    names = [as_text(explanation.columns[j])[:MAX_LETTERS] for j in top]
    maps = {f"Step {n}": mask for n, mask in enumerate(explanation.masks.swapaxes(0, 1), 1)}
    heaviest = [explanation.columns[mask.mean(0).argmax()] for mask in maps.values()]
    report.heading("TabNet's masks")
    report.text(
        "Darker cells have more of a step's attention, averaged over members. "
        f"Two steps share {explanation.overlap:.0%} of their masks on average."
    )
    shares = [f"{share:.0%}" for share in explanation.active_share]
    report.table(
        pd.DataFrame({"step": list(maps), "features active": shares, "heaviest column": heaviest})
    )
    for note in explanation.notes():
        report.text(note)
    maps["All steps, weighted"] = explanation.importances
    darkest = explanation.masks[:MAX_ROWS].max()
    with report.plot("masks", len(maps), len(maps), (2.8, 1.4 + 0.2 * len(top))) as panels:
        for axes, (title, values) in zip(panels, maps.items(), strict=True):
            cells = values[:MAX_ROWS, top].T
            image = axes.imshow(cells, cmap="Blues", aspect="auto", vmin=0, vmax=darkest)
            axes.set_yticks(range(len(top)), names if axes is panels[0] else [""] * len(top))
            axes.set(title=title, xlabel="validation row")
            axes.grid(False)
        axes.figure.colorbar(image, label="mask value")
