"""The prior draws the tasks that `prior_digest.json` recorded for its version.

A case is a preset, or the default preset with one component in every task. Its digest has two
parts, because CPUs round floats differently:

- a hash of what involves no rounding: sizes, graphs, column kinds and the components drawn;
- for each task, a checksum of its cells and one of its targets, compared with a tolerance.

Rounding can also push one row across a threshold and so change a whole task, so a rare task may
miss its checksums.

After a deliberate change of the tasks, raise `PRIOR_VERSION`. Then, or after adding a component,
record the digests with `PYTHONPATH=tests python tests/data/test_prior_digest.py`.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from priors import make_prior

from mini_tabpfn.data.scm.config import PRIOR_VERSION
from mini_tabpfn.paths import CONFIGS

RECORD = Path(__file__).with_name("prior_digest.json")
FILES = CONFIGS.glob("prior/*.yaml")
PRESETS = sorted(
    file.stem for file in FILES if "???" not in file.read_text()
)  # the others need input
COMPONENTS = sorted(f"{file.parent.name}/{file.stem}" for file in CONFIGS.glob("prior/*/*.yaml"))
SPLITS = ("train", "validation", "heldout", "ood")
TOLERANCE = 5e-5  # a checksum is about 1, and other vector instructions move it by up to 1e-5
MAX_MISSES_OF_CASE, MAX_MISSES_OF_ALL = 0.25, 0.015  # shares of the tasks; 0.004 miss without AVX


def tasks_of(case):
    """Ids go in steps of 9, since 8 consecutive tasks share their size."""
    if case in PRESETS:
        prior, count = make_prior(case), 120 if case == "default" else 16
        return [prior.draw(SPLITS[i % 4], 9 * i, episode_index=i % 3) for i in range(count)]
    axis, name = case.split("/")
    # Several nonlinear nodes, so that a component shows in the cells and not only in the labels.
    changes = {axis: name, f"{axis}__weight": 1.0, "nodes": [3, 6], "linear_edges": 0.0}
    prior = make_prior("default", **changes)
    first = int.from_bytes(hashlib.sha256(case.encode()).digest()[:2])  # other tasks in each case
    tasks = [prior.draw("train", first + 9 * i) for i in range(8)]
    assert sum((axis, name) in task.components for task in tasks) >= 4
    return tasks


def checksum(*tensors):
    """A fixed projection, which depends on every value and on its place."""
    values = np.concatenate([tensor.numpy().ravel() for tensor in tensors]).astype(float)
    values = np.nan_to_num(np.arcsinh(values), nan=7)
    return round(float(np.cos(np.arange(len(values))) @ values / len(values) ** 0.5), 5)


def digest(case):
    exact, checksums = [], []
    for task in tasks_of(case):
        episode, spec = task.episode, vars(task.spec)
        spec = spec | {"noise_scale": round(spec["noise_scale"], 6), "seed": episode.task_seed}
        exact += [spec, task.parents, task.column_nodes, task.components, episode.nominal.tolist()]
        x, y = (episode.x_context, episode.x_query), (episode.y_context, episode.y_query)
        checksums.append([checksum(*x), checksum(*y)])
    text = json.dumps(exact, sort_keys=True)
    return {"hash": hashlib.sha256(text.encode()).hexdigest()[:16], "checksums": checksums}


@pytest.fixture(scope="module")
def recorded():
    record = json.loads(RECORD.read_text())
    assert record.pop("prior_version") == PRIOR_VERSION, "record the digests of this version"
    assert list(record) == PRESETS + COMPONENTS, "record the digests of the new cases"
    return record


@pytest.fixture(scope="module")
def drawn():
    return {case: digest(case) for case in PRESETS + COMPONENTS}


def test_sizes_graphs_and_components_are_the_recorded_ones(drawn, recorded):
    assert [case for case in drawn if drawn[case]["hash"] != recorded[case]["hash"]] == []


def test_cells_and_targets_are_the_recorded_ones(drawn, recorded):
    misses = {}
    for case in drawn:
        errors = np.abs(np.subtract(drawn[case]["checksums"], recorded[case]["checksums"]))
        misses[case] = (errors > TOLERANCE).any(axis=1)
    assert [case for case, missed in misses.items() if missed.mean() > MAX_MISSES_OF_CASE] == []
    assert np.concatenate(list(misses.values())).mean() <= MAX_MISSES_OF_ALL


if __name__ == "__main__":
    record = {"prior_version": PRIOR_VERSION} | {c: digest(c) for c in PRESETS + COMPONENTS}
    lines = ",\n".join(f'"{key}": {json.dumps(value)}' for key, value in record.items())
    RECORD.write_text(f"{{\n{lines}\n}}\n")
