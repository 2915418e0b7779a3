"""The prior: a pure function from (config, seeds, split, task id) to a task and its rows.

Eight consecutive ids share their rows and columns, and each half of them shares a kind of target,
so that batches need no padding. Those shared settings follow evenly spread sequences rather than
independent draws: a few dozen tasks already cover the ranges and match the target weights.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from math import isqrt
from typing import Any, get_args

import numpy as np
import torch

from mini_tabpfn.data.episode import Batch, Episode, Split, TaskSpec, kind_of
from mini_tabpfn.data.scm.components import bind_axes
from mini_tabpfn.data.scm.config import PRIOR_VERSION, PriorConfig
from mini_tabpfn.data.scm.draw import Array, Draw, Shape, whole_number
from mini_tabpfn.data.scm.latent_table import LatentTable
from mini_tabpfn.data.seeds import Seeds, derive
from mini_tabpfn.data.source import batches
from mini_tabpfn.errors import UserError

TASKS_PER_SHAPE, TASKS_PER_TARGET = 8, 4
SMALL_END = 0.6  # of a range, on its logarithmic scale
MAX_ATTEMPTS, MAX_ROW_ATTEMPTS = 200, 20
# Steps of the sequences, in units of 2**-63: square roots of primes, which no fraction relates.
STEPS = [isqrt(prime << 126) for prime in (2, 3, 7, 5, 13)]


@dataclass(frozen=True, eq=False)
class Task:
    """An episode with its provenance. Only the episode may reach a model."""

    episode: Episode
    spec: TaskSpec
    parents: list[list[int]]  # per node of the DAG; the last node is the target
    column_nodes: list[int]  # the node behind each column
    components: list[tuple[str, str]]  # every (axis, component) drawn, in order
    rejections: list[str]  # why earlier attempts at this task were dropped


class Prior:
    """Draws tasks. It holds no state that changes, so threads can share it."""

    def __init__(self, config: PriorConfig, seeds: Seeds) -> None:
        self.config, self.seeds = config, seeds
        self._axes = bind_axes(config)
        self._starts = {
            split: [derive(seeds.of("task"), split, "shape", step) for step in STEPS]
            for split in get_args(Split)
        }

    def size(self, split: Split, task_id: int) -> Shape:
        """The size and the kind of a task, without drawing it."""
        if split not in self._starts:
            raise UserError(f"split={split} is unknown: choose from {', '.join(self._starts)}.")
        blocks = [task_id // TASKS_PER_SHAPE] * 3 + [task_id // TASKS_PER_TARGET] * 2
        features, rows, size, target, classes = (
            ((start + block * step) % 2**63 >> 10) / 2**53
            for start, block, step in zip(self._starts[split], blocks, STEPS, strict=True)
        )
        if size < self.config.small_share:
            features, rows = SMALL_END * features, SMALL_END * rows
        name = self._axes["target"].at(target)
        entry = self.config.target[name]
        many = whole_number(classes, *entry.get("classes", self.config.classes))
        return Shape(
            n_features=whole_number(features, *self.config.features),
            n_context=whole_number(rows, *self.config.context_rows),
            n_query=whole_number(rows, *self.config.query_rows),
            n_classes={"regression": None, "binary": 2, "multiclass": many}[entry["kind"]],
            target=name,
        )

    def draw(self, split: Split, task_id: int, episode_index: int = 0) -> Task:
        """One task. Another `episode_index` gives other rows of the same mechanism."""
        shape, task_seed = self.size(split, task_id), derive(self.seeds.of("task"), split, task_id)
        rejections: list[str] = []
        mechanism_attempt = 0
        for attempt in range(MAX_ATTEMPTS):
            row_seed = derive(self.seeds.of("episode"), task_seed, episode_index, attempt)
            rng, row_rng = map(np.random.default_rng, (task_seed + mechanism_attempt, row_seed))
            draw = Draw(self.config, self._axes, shape, rng, row_rng)
            table, y_N = draw.pick("link")(draw)
            # Only calibration rows may reject a mechanism. An unlucky context gets new rows.
            if fault := _fault(draw.calibration(y_N), shape.n_classes):
                mechanism_attempt += 1
                rejections.append(fault)
                continue
            draw.apply_each("defect", table, y_N)
            y_N = _flip_labels(draw, y_N)
            _remove_cells(draw, table, y_N)
            context_y = y_N[draw.n_calibration : -shape.n_query]
            # In a forecast, a rare class may lie wholly in the future: new rows will not help.
            if context_y.min() < context_y.max() or attempt - mechanism_attempt == MAX_ROW_ATTEMPTS:
                return _task(draw, table, y_N, split, task_id, task_seed, rejections)
            rejections.append("one target value in the context")
        raise UserError(
            f"prior {self.config.name} gave {MAX_ATTEMPTS} unusable tasks in a row "
            f"({rejections[-1]}): raise prior.noise_scale, or ease prior.target.{shape.target}."
        )

    def batches(self, split: Split, task_ids: Iterable[int], episode_index: int = 0) -> list[Batch]:
        """The tasks in order, with each stretch of one shape collated."""
        return batches(self, split, task_ids, episode_index)

    def episode(self, split: Split, task_id: int, episode_index: int = 0) -> Episode:
        """The rows of one task, without their provenance."""
        return self.draw(split, task_id, episode_index).episode

    def describe(self) -> dict[str, Any]:
        """The prior's config and version."""
        return {"settings": asdict(self.config), "version": PRIOR_VERSION}

    shape = size  # until `mtp sample` calls `size`


def _fault(y_N: Array, n_classes: int | None) -> str | None:
    """Why a mechanism with these calibration targets is of no use."""
    y_N = np.sort(y_N)
    if y_N[1] == y_N[-2]:
        return "nearly constant target"
    if n_classes and np.count_nonzero(y_N[1:] != y_N[:-1]) + 1 < 0.75 * n_classes:
        return "too many empty classes"
    return None


def _flip_labels(draw: Draw, y_N: Array) -> Array:
    n_classes = draw.shape.n_classes
    if n_classes is None:
        return y_N.astype(np.float32)
    y_N = y_N.astype(np.int64)
    rate = draw.uniform(*draw.config.label_flips) * draw.chance(draw.config.label_flips_chance)
    if rate > 0:
        flipped_N = draw.uniform_rows(1)[0] < rate
        y_N = (y_N + flipped_N * (1 + draw.category_rows(np.ones(n_classes - 1)))) % n_classes
    return y_N


def _remove_cells(draw: Draw, table: LatentTable, y_N: Array) -> None:
    """Gaps gather in some columns. Informative ones follow the cell's own value or the target."""
    rate = draw.uniform(*draw.config.missing) * draw.chance(draw.config.missing_chance)
    if rate == 0:
        return
    size = table.n_features
    weight_P = draw.between(0, 1, size) ** 3 + 1e-9
    unevenness = min(1, (1 - rate) / (rate * weight_P.max() / weight_P.mean()))
    rate_PN = rate * (1 + unevenness * (weight_P / weight_P.mean() - 1))[:, None]
    if draw.chance(draw.config.informative_missing):
        target_N = draw.standardize(y_N.astype(np.float32))
        driver_PN = np.where(draw.between(0, 1, size, 1) < 0.7, table.effect_PN, target_N)
        tilt_PN = np.tanh(draw.normal(size, 1) * driver_PN)
        rate_PN = rate_PN + np.minimum(rate_PN, 1 - rate_PN) * tilt_PN
    # Gaps that share their random numbers fall in the same rows, as a skipped form's do.
    table.shown_PN[draw.uniform_rows(1 if draw.chance(0.25) else size) < rate_PN] = np.nan


def _task(
    draw: Draw,
    table: LatentTable,
    y_N: Array,
    split: Split,
    task_id: int,
    task_seed: int,
    rejections: list[str],
) -> Task:
    shape, last = draw.shape, dict(draw.drawn)  # the target's function is the last one drawn
    context, query = slice(draw.n_calibration, -shape.n_query), slice(-shape.n_query, None)
    episode = Episode(
        x_context=torch.from_numpy(table.shown_PN[:, context].T.copy()),
        y_context=torch.from_numpy(y_N[context].copy()),
        x_query=torch.from_numpy(table.shown_PN[:, query].T.copy()),
        y_query=torch.from_numpy(y_N[query].copy()),
        task_kind=kind_of(shape.n_classes),
        task_seed=task_seed,
        n_classes=shape.n_classes,
        nominal=torch.from_numpy(table.nominal_P),
    )
    caused_by_class = last["link"] == "cause" and shape.n_classes
    spec = TaskSpec(
        task_id=task_id,
        kind=episode.task_kind,
        n_features=shape.n_features,
        n_classes=shape.n_classes,
        n_context=shape.n_context,
        n_query=shape.n_query,
        graph_family=last["graph"],
        function_family="class_clusters" if caused_by_class else last["function"],
        noise_family=last["noise"],
        noise_scale=draw.noise_scale,
        prior_split=split,
    )
    column_nodes = table.node_L[: shape.n_features].tolist()
    return Task(episode, spec, table.parents, column_nodes, draw.drawn, rejections)
