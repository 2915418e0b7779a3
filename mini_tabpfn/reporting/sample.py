"""The report of `mtp sample`: what a prior really drew, beside what its weights ask for.

Shape letters: N rows, P columns, K classes (one for regression), H bins.
"""

from collections import Counter
from collections.abc import Sequence
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.stats import rankdata

from mini_tabpfn.data.config import SourceConfig
from mini_tabpfn.data.episode import Episode
from mini_tabpfn.data.scm.component_names import FREELY_COMBINED
from mini_tabpfn.data.scm.components import bind_axes
from mini_tabpfn.data.scm.config import PriorConfig
from mini_tabpfn.data.scm.draw import Array
from mini_tabpfn.data.scm.sampler import Task
from mini_tabpfn.reporting.markdown import CAUSAL_NOTE, Report
from mini_tabpfn.reporting.plots import COLOURS, GREY, legend_below

N_PICTURED = 8  # tasks, which fill four rows of the figure
N_BINS = 8  # enough to see a curve in a column, with several rows left in each bin
MAX_JITTERED_LEVELS = 10  # rows with so few distinct values would hide each other
BENDS = (0, 0.2, -0.2, 0.35, -0.35, 0.5, -0.5)  # of an arrow, in the order in which they are tried
DAG_INCHES, CLEARANCE = (2.7, 2.2), 0.16  # about the size of a DAG, and an arrow's room by a node
NODE_KEY = {"target": COLOURS[1], "node, with its number of columns": COLOURS[0], "hidden": "white"}


def write_sample_report(folder: Path, config: SourceConfig, tasks: Sequence[Task]) -> None:
    """Write report.md, with the tasks' sizes, components and rejections, and pictures of a few."""
    report = Report(folder, f"Tasks of the prior {config.name}")
    report.text(f"Drawn from the {tasks[0].spec.prior_split} split: {len(tasks):,}.")
    report.text(f"The same command with task_id=N replays one. {CAUSAL_NOTE}")
    report.table(_sizes(tasks), "Tables", show=True)
    pictured = np.linspace(0, len(tasks) - 1, min(N_PICTURED, len(tasks)), dtype=int)
    if not isinstance(config, PriorConfig):  # which alone has components and DAGs
        report.heading("Some tasks")
        with report.plot("tasks", len(pictured), columns=4, size=(3.3, 2.6)) as panels:
            for index, axes in zip(pictured, panels, strict=True):
                _plot_rows(axes, tasks[index])
        report.save()
        return
    report.table(_shares(config, tasks), "Components")
    report.text(
        "A task draws a root, a function and a combiner per node, so those shares are of all "
        "draws. For columns and defect, they are shares of tasks."
    )
    rejections = Counter(reason for task in tasks for reason in task.rejections)
    counts = [*rejections.most_common(), ("all reasons", rejections.total())]
    report.table(pd.DataFrame(counts, columns=["reason", "redrawn"]), "Rejections", show=True)

    report.heading("Some tasks")
    report.text(
        "Left, the DAG: a node gives its number of columns, a hollow node is hidden, and y is the "
        "target. Right, the rows, on the columns most related to the target."
    )
    with report.plot("tasks", 2 * len(pictured), columns=4, size=(3.3, 2.8)) as panels:
        for index, left, right in zip(pictured, panels[::2], panels[1::2], strict=True):
            _plot_dag(left, tasks[index])
            _plot_rows(right, tasks[index])
        for label, colour in NODE_KEY.items():
            panels[0].plot([], [], "o", color=colour, mec=GREY, markersize=9, label=label)
        key = "Beside each DAG are its rows. Colours there are classes; few levels are jittered"
        legend_below(panels, key)
    report.save()


def write_episode_tables(folder: Path, episode: Episode) -> None:
    """Write context.csv and query.csv for `mtp predict`. Levels and classes become text."""
    for part in ("context", "query"):
        x, y = getattr(episode, f"x_{part}"), getattr(episode, f"y_{part}")
        frame = pd.DataFrame(x.numpy()).add_prefix("x")
        for name in frame.columns[episode.nominal.numpy()]:
            frame[name] = frame[name].map("level {:.0f}".format, na_action="ignore")
        frame["y"] = [f"class {label}" for label in y.tolist()] if episode.n_classes else y.numpy()
        frame.to_csv(folder / f"{part}.csv", index=False)


def _sizes(tasks: Sequence[Task]) -> pd.DataFrame:
    frame = pd.DataFrame(
        {
            "features": task.spec.n_features,
            "context rows": task.spec.n_context,
            "query rows": task.spec.n_query,
            "classes": task.spec.n_classes or np.nan,
            "noise scale": task.spec.noise_scale,
            "share of nominal columns": task.episode.nominal.numpy().mean(),
            "share of missing cells": np.isnan(task.episode.x_context.numpy()).mean(),
        }
        for task in tasks
    )
    summary = frame.dropna(axis=1, how="all").agg(["min", "median", "mean", "max"])
    return summary.T.reset_index(names="per task")


def _shares(config: PriorConfig, tasks: Sequence[Task]) -> pd.DataFrame:
    drawn = Counter(component for task in tasks for component in task.components)
    rows = []
    for axis, mixture in bind_axes(config).items():
        free = axis in FREELY_COMBINED
        total = len(tasks) if free else sum(drawn[axis, name] for name in mixture.names)
        for name, weight in zip(mixture.names, mixture.weights, strict=True):
            asked = weight if free else weight / sum(mixture.weights)
            rows.append((axis, name, drawn[axis, name], drawn[axis, name] / max(total, 1), asked))
    return pd.DataFrame(rows, columns=["axis", "component", "drawn", "share", "share by weight"])


def _plot_dag(axes: Axes, task: Task) -> None:
    """Nodes stand in layers by their depth, with parents to the left."""
    depth: dict[int, int] = {}
    for node in TopologicalSorter(dict(enumerate(task.parents))).static_order():
        depth[node] = 1 + max((depth[parent] for parent in task.parents[node]), default=0)
    layers = {level: [n for n in depth if depth[n] == level] for level in set(depth.values())}
    place = {
        node: (level, (rank + 1) / (len(layer) + 1))
        for level, layer in layers.items()
        for rank, node in enumerate(layer)
    }
    for node, (x, y) in place.items():
        for parent in task.parents[node]:
            bend = f"arc3,rad={_bend(parent, node, place, len(layers))}"
            arrow = {"arrowstyle": "->", "color": GREY, "shrinkA": 8, "shrinkB": 8}
            axes.annotate("", (x, y), place[parent], arrowprops=arrow | {"connectionstyle": bend})
        is_target, n_columns = node == len(place) - 1, task.column_nodes.count(node)
        colour = COLOURS[is_target] if is_target or n_columns else "white"
        circle = {"boxstyle": "circle", "facecolor": colour, "edgecolor": GREY}
        label = "y" if is_target else str(n_columns)
        axes.text(x, y, label, color="white", size=8, ha="center", va="center", bbox=circle)
    link = dict(task.components)["link"]
    title = f"Task {task.spec.task_id}\ngraph: {task.spec.graph_family}, link: {link}"
    axes.set(xlim=(0.6, len(layers) + 0.4), ylim=(0, 1), title=title)
    axes.set_axis_off()


def _bend(parent: int, child: int, place: dict[int, tuple[int, float]], n_layers: int) -> float:
    """The least curvature with which an arrow passes through no other node, or else the best."""
    points = {
        node: complex(x * DAG_INCHES[0] / n_layers, y * DAG_INCHES[1])
        for node, (x, y) in place.items()
    }
    start, end, t = points.pop(parent), points.pop(child), np.linspace(0, 1, 30)

    def clearance(bend: float) -> float:
        control = (start + end) / 2 - 1j * bend * (end - start)  # of a quadratic Bézier curve
        curve = (1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end
        return np.abs(np.subtract.outer(curve, list(points.values()))).min(initial=CLEARANCE)

    return max(BENDS, key=clearance)


def _jittered(x_N: Array, seed: int) -> Array:
    """Spread equal values over a part of the gap to the next level, if the levels are few."""
    levels = np.unique(x_N[np.isfinite(x_N)])
    if not 1 < len(levels) <= MAX_JITTERED_LEVELS:
        return x_N
    return x_N + np.diff(levels).min() * np.random.default_rng(seed).uniform(-0.2, 0.2, len(x_N))


def _plot_rows(axes: Axes, task: Task) -> None:
    episode = task.episode
    x_NP, y_N = episode.to_arrays()
    y_NK = np.eye(episode.n_classes)[y_N] if episode.n_classes else rankdata(y_N)[:, None]
    first, *others = np.argsort([-_explained_variance(x_N, y_NK) for x_N in x_NP.T])
    across_N = _jittered(x_NP[:, first], 0)
    if episode.n_classes and others:
        colours = [COLOURS[label % len(COLOURS)] for label in y_N]
        axes.scatter(across_N, _jittered(x_NP[:, others[0]], 1), c=colours, s=7, alpha=0.75)
        axes.set_ylabel(f"x{others[0]}")
    else:
        axes.scatter(across_N, _jittered(y_N, 1), s=7, alpha=0.75)
        axes.set_ylabel("y")
    title = f"Task {task.spec.task_id}: {task.spec.kind}"
    if task.components:
        title = f"target: {dict(task.components)['target']}\nfunction: {task.spec.function_family}"
    axes.set(xlabel=f"x{first}", title=title)


def _explained_variance(x_N: Array, y_NK: Array) -> float:
    """sum_h n_h |mean of y in bin h - mean of y|^2, over equally full bins of a column."""
    bin_N = (N_BINS * rankdata(np.nan_to_num(x_N)) // (len(x_N) + 1)).astype(int)
    sum_HK = np.eye(N_BINS)[bin_N].T @ (y_NK - y_NK.mean(0))
    return ((sum_HK**2).sum(1) / np.bincount(bin_N, minlength=N_BINS).clip(1)).sum()
