"""The prior: a pure function from (config, seeds, split, task id) to a task and its rows.

Each `group_size` consecutive ids share a kind of target, and each two such groups their numbers of
rows and columns, so a group is one forward pass with no padding. Those shared settings are not
drawn independently. They follow low-discrepancy sequences, u_k = (start + k sqrt(prime)) mod 1 for
the k-th block of ids, so a few dozen tasks already cover the ranges and match the targets' weights.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from math import isqrt, log, nan
from typing import Any, get_args

import numpy as np
import torch

from mini_tabpfn.data.episode import Batch, Episode, Split, TaskSpec, kind_of
from mini_tabpfn.data.scm.components import bind_axes
from mini_tabpfn.data.scm.config import PRIOR_VERSION, PriorConfig
from mini_tabpfn.data.scm.draw import Array, Draw, TaskShape, log_uniform_int
from mini_tabpfn.data.scm.latent_table import LatentTable
from mini_tabpfn.data.seeds import Seeds, derive
from mini_tabpfn.data.source import TaskSize, TaskSource, batches
from mini_tabpfn.errors import UserError

SMALL_END = 0.6  # a small task keeps to this lower part of a range, on its logarithmic scale
# Few tasks need even a second attempt, so a prior that reaches these limits is at fault.
MAX_ATTEMPTS, MAX_ROW_ATTEMPTS = 200, 20
MIN_SHARE_OF_CLASSES = 0.75  # with fewer classes in use, the task is not the one asked for
# The sequences' steps, in units of 2**-63. Square roots of primes have irrational ratios, so the
# six sequences are uncorrelated.
STEPS = [isqrt(prime << 126) for prime in (2, 3, 7, 5, 13, 11)]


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
    """The built-in `TaskSource`, which draws tasks from random structural causal models.

    It holds no state that changes, so threads can share it.

    Parameters
    ----------
    config : PriorConfig
        The ranges and the components to draw from.
    seeds : Seeds
        The task seed decides mechanisms and sizes, and the episode seed decides rows.
    """

    def __init__(self, config: PriorConfig, seeds: Seeds) -> None:
        self.config, self.seeds = config, seeds
        self._axes = bind_axes(config)
        self._starts = {
            split: [derive(seeds.of("task"), split, "shape", step) for step in STEPS]
            for split in get_args(Split)
        }

    def size(self, split: Split, task_id: int) -> TaskShape:
        """Return the size of a task and its kind of target, without drawing it."""
        if split not in self._starts:
            raise UserError(f"split={split} is unknown: choose from {', '.join(self._starts)}.")
        group = task_id // self.config.group_size
        blocks = [group // 2] * 3 + [group] * 2 + [group // 2]
        features, rows, size, target, classes, wide = (
            ((start + block * step) % 2**63 >> 10) / 2**53
            for start, block, step in zip(self._starts[split], blocks, STEPS, strict=True)
        )
        if wide < self.config.wide_share:
            n_features = log_uniform_int(features, *self.config.wide_features)
            # Keep to the lower part of both row ranges, up to the longest context that fits.
            fewest, most = self.config.context_rows
            longest = self.config.max_wide_context(n_features)
            rows *= log((longest + 1) / fewest) / log((most + 1) / fewest)
        else:
            if size < self.config.small_share:
                features, rows = SMALL_END * features, SMALL_END * rows
            n_features = log_uniform_int(features, *self.config.features)
        name = self._axes["target"].at(target)
        entry = self.config.target[name]
        n_classes = log_uniform_int(classes, *entry.get("classes", self.config.classes))
        return TaskShape(
            n_features=n_features,
            n_context=log_uniform_int(rows, *self.config.context_rows),
            n_query=log_uniform_int(rows, *self.config.query_rows),
            n_classes={"regression": None, "binary": 2, "multiclass": n_classes}[entry["kind"]],
            target=name,
        )

    def draw(self, split: Split, task_id: int, episode_index: int = 0) -> Task:
        """Draw one task, with its provenance. The parameters are `TaskSource.episode`'s.

        The `link` component builds the table and its target. Defects, label flips and missing cells
        follow. An attempt with a useless target is dropped, and `Task.rejections` says why.
        """
        shape, task_seed = self.size(split, task_id), derive(self.seeds.of("task"), split, task_id)
        rejections: list[str] = []
        mechanism_attempt = 0
        for attempt in range(MAX_ATTEMPTS):
            row_seed = derive(self.seeds.of("episode"), task_seed, episode_index, attempt)
            rng, row_rng = map(np.random.default_rng, (task_seed + mechanism_attempt, row_seed))
            draw = Draw(self.config, self._axes, shape, rng, row_rng)
            table, y_N = draw.pick("link")(draw)
            # Only calibration rows may reject a mechanism. An unlucky context gets new rows.
            if reason := _rejection_reason(draw.calibration(y_N), shape.n_classes):
                mechanism_attempt += 1
                rejections.append(reason)
                continue
            draw.apply_each("defect", table, y_N)
            y_N = _flip_labels(draw, y_N)
            _remove_cells(draw, table, y_N)
            context_y = y_N[draw.n_calibration : -shape.n_query]
            # In a forecast, a rare class may lie wholly in the future: new rows will not help.
            if context_y.min() < context_y.max() or attempt - mechanism_attempt == MAX_ROW_ATTEMPTS:
                episode = _episode(draw, table, y_N, task_seed)
                spec, nodes = _spec(draw, split, task_id), table.node_L[: shape.n_features].tolist()
                return Task(episode, spec, table.parents, nodes, draw.drawn, rejections)
            rejections.append("one target value in the context")
        raise UserError(
            f"prior {self.config.name} gave {MAX_ATTEMPTS} unusable tasks in a row "
            f"({rejections[-1]}): raise prior.noise_scale, or ease prior.target.{shape.target}."
        )

    def batches(self, split: Split, task_ids: Iterable[int], episode_index: int = 0) -> list[Batch]:
        """Collate one episode of each task, as `data.source.batches` does for any source."""
        return batches(self, split, task_ids, episode_index)

    def episode(self, split: Split, task_id: int, episode_index: int = 0) -> Episode:
        """Return the rows of one task, without their provenance."""
        return self.draw(split, task_id, episode_index).episode

    def describe(self) -> dict[str, Any]:
        """Return the prior's config and version."""
        return {"settings": asdict(self.config), "version": PRIOR_VERSION}


def draw_task(source: TaskSource, split: Split, task_id: int) -> Task:
    """Draw a task of any source. Of another than the prior, only the sizes are known."""
    if isinstance(source, Prior):
        return source.draw(split, task_id)
    episode = source.episode(split, task_id)
    fields: dict[str, Any] = dict.fromkeys(["graph_family", "function_family", "noise_family"], "")
    fields |= {"noise_scale": nan, **vars(TaskSize.of(episode))}
    spec = TaskSpec(
        task_id, episode.task_kind, n_classes=episode.n_classes, prior_split=split, **fields
    )
    return Task(episode, spec, [], [], [], [])


def _rejection_reason(y_N: Array, n_classes: int | None) -> str | None:
    """Say why a mechanism with these calibration targets is of no use, or return None."""
    y_N = np.sort(y_N)
    if y_N[1] == y_N[-2]:
        return "nearly constant target"
    if n_classes and np.count_nonzero(y_N[1:] != y_N[:-1]) + 1 < MIN_SHARE_OF_CLASSES * n_classes:
        return "too many empty classes"
    return None


def _flip_labels(draw: Draw, y_N: Array) -> Array:
    """Move some labels to another class, chosen uniformly. Targets get their final dtype here."""
    n_classes = draw.n_classes
    if not n_classes:
        return y_N.astype(np.float32)
    y_N = y_N.astype(np.int64)
    rate = draw.uniform(*draw.config.label_flips) * draw.chance(draw.config.label_flips_chance)
    if rate > 0:
        flipped_N = draw.uniform_rows(1)[0] < rate
        y_N = (y_N + flipped_N * (1 + draw.category_rows(np.ones(n_classes - 1)))) % n_classes
    return y_N


def _remove_cells(draw: Draw, table: LatentTable, y_N: Array) -> None:
    """Set cells to NaN, at a rate that differs between columns and has the drawn mean.

    Informative missingness turns a column's rate r into r + min(r, 1 - r) tanh(b z), with b
    standard normal. Here z is the cell's own value in 70% of columns, and the target in the rest.
    """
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
    # With one random number for all its cells, a row loses them together, as on a skipped form.
    table.observed_PN[draw.uniform_rows(1 if draw.chance(0.25) else size) < rate_PN] = np.nan


def _episode(draw: Draw, table: LatentTable, y_N: Array, task_seed: int) -> Episode:
    """Drop the calibration rows, and cut the rest into context and query."""
    shape = draw.shape
    context, query = slice(draw.n_calibration, -shape.n_query), slice(-shape.n_query, None)
    return Episode(
        x_context=torch.from_numpy(table.observed_PN[:, context].T.copy()),
        y_context=torch.from_numpy(y_N[context].copy()),
        x_query=torch.from_numpy(table.observed_PN[:, query].T.copy()),
        y_query=torch.from_numpy(y_N[query].copy()),
        task_kind=kind_of(shape.n_classes),
        task_seed=task_seed,
        n_classes=shape.n_classes,
        nominal=torch.from_numpy(table.nominal_P),
    )


def _spec(draw: Draw, split: Split, task_id: int) -> TaskSpec:
    shape, last = draw.shape, dict(draw.drawn)  # the target's function is the last one drawn
    caused_by_class = last["link"] == "cause" and shape.n_classes
    return TaskSpec(
        task_id=task_id,
        kind=kind_of(shape.n_classes),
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
