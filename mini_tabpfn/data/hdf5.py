"""nanoTabPFN's HDF5 dump of tasks, which is read one task at a time.

`X` [tasks, rows, columns] and `y` [tasks, rows] are padded. For each task, `num_features` and
`num_datapoints` give its size, and the rows before `single_eval_pos` are its context. A task has
`max_num_classes` classes, which is one number or one for each task, even if its rows show fewer:
counting its labels would tell a model about those of the queries. Without any it is regression.

Our own dumps add `num_classes` [tasks], with 0 for regression, and `nominal` [tasks, columns].
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from mini_tabpfn.data.episode import Episode
from mini_tabpfn.data.source import TaskSize
from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.writing import replacing

MAX_CLASSES = 10_000  # more is a fault in the file, and would exhaust the memory


def import_h5py() -> ModuleType:
    """Import the optional package, or say how to install it."""
    try:
        import h5py
    except ImportError as error:
        raise UserError("HDF5 files need h5py; run `pip install h5py`") from error
    return h5py


class Dump:
    """The episodes of a dump, by their position. Only their sizes are held in memory.

    The file is opened anew for each one, so threads and worker processes can share a `Dump`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            n_tasks, n_rows, n_columns = self._dataset(file, "X", (None, None, None)).shape
            self._dataset(file, "y", (n_tasks, n_rows))
            if "nominal" in file:
                self._dataset(file, "nominal", (n_tasks, n_columns))
            self.n_features = self._counts(file, "num_features", n_tasks, 1, n_columns)
            self.n_rows = self._counts(file, "num_datapoints", n_tasks, 2, n_rows)
            self.n_context = self._counts(file, "single_eval_pos", n_tasks, 1, self.n_rows - 1)
            self.n_classes = self._class_counts(file, n_tasks)

    def __len__(self) -> int:
        return len(self.n_rows)

    def __getitem__(self, index: int) -> Episode:
        n_rows, n_features = self.n_rows[index], self.n_features[index]
        with self._open() as file:
            x, y = file["X"][index, :n_rows, :n_features], file["y"][index, :n_rows]
            nominal = file["nominal"][index, :n_features] if "nominal" in file else None
        n_context, n_classes = int(self.n_context[index]), int(self.n_classes[index]) or None
        try:
            return Episode.from_arrays(x, y, n_context, n_classes, nominal, task_seed=index)
        except ValueError as error:
            raise self._fault(f"in task {index}, {str(error).partition(';')[0]}") from error

    def size(self, index: int) -> TaskSize:
        """Return the size of an episode without reading it."""
        n_context, n_rows = int(self.n_context[index]), int(self.n_rows[index])
        return TaskSize(int(self.n_features[index]), n_context, n_rows - n_context)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            with import_h5py().File(self.path, "r") as file:
                yield file
        except OSError as error:
            raise self._fault(f"it cannot be read as HDF5 ({error})") from error

    def _dataset(self, file: Any, name: str, shape: tuple[int | None, ...]) -> Any:
        """Return an array of numbers with this shape, in which None stands for any length."""
        h5py = import_h5py()
        if not isinstance(dataset := file.get(name), h5py.Dataset):
            raise self._fault(f"it has no dataset {name}")
        linked = not isinstance(file.get(name, getlink=True), h5py.HardLink)
        if linked or dataset.external or dataset.is_virtual:  # the file's SHA-256 would miss it
            raise self._fault(f"{name} is stored elsewhere")
        if dataset.dtype.kind not in "biuf":
            raise self._fault(f"{name} does not hold numbers")
        found = dataset.shape or ()
        fits = (wanted in (None, own) for wanted, own in zip(shape, found, strict=False))
        if len(found) != len(shape) or not all(fits):
            wanted = ", ".join("any" if length is None else str(length) for length in shape)
            raise self._fault(f"{name} has the shape {list(found)}, not [{wanted}]")
        return dataset

    def _counts(self, file: Any, name: str, n_tasks: int, low: int, high: Any) -> np.ndarray:
        """Read one whole number for each task, from `low` to `high`."""
        counts, high = self._dataset(file, name, (n_tasks,))[:], np.broadcast_to(high, n_tasks)
        for task in np.flatnonzero(~((low <= counts) & (counts <= high) & (counts % 1 == 0))):
            raise self._fault(f"{name} of task {task} is {counts[task]}, not {low} to {high[task]}")
        return counts.astype(np.int64)

    def _class_counts(self, file: Any, n_tasks: int) -> np.ndarray:
        """Return each task's number of classes, with 0 for regression."""
        name = "num_classes" if "num_classes" in file else "max_num_classes"
        if name not in file:
            return np.zeros(n_tasks, np.int64)
        if (shape := getattr(file.get(name), "shape", None)) not in ((), (1,)):
            return self._counts(file, name, n_tasks, 0, MAX_CLASSES)
        count = self._dataset(file, name, shape)[()].item()
        if count not in range(MAX_CLASSES + 1):
            raise self._fault(f"{name} is {count}, not 0 to {MAX_CLASSES:,}")
        return np.full(n_tasks, int(count))

    def _fault(self, cause: str) -> UserError:
        return UserError(
            f"{self.path} is not a usable dump of tasks: {cause}; give a file in nanoTabPFN's "
            "layout, as from `mtp sample format=hdf5`"
        )


def write_dump(path: Path, episodes: Sequence[Episode]) -> None:
    """Write episodes as a dump. Each is one compressed chunk, so padding takes little room."""
    sizes = [TaskSize.of(episode) for episode in episodes]
    counts = {
        "num_features": [size.n_features for size in sizes],
        "num_datapoints": [size.n_context + size.n_query for size in sizes],
        "single_eval_pos": [size.n_context for size in sizes],
        "num_classes": [episode.n_classes or 0 for episode in episodes],
    }
    counts["max_num_classes"] = [max(counts["num_classes"])]
    n_tasks, n_rows, n_columns = (
        len(sizes),
        max(counts["num_datapoints"]),
        max(counts["num_features"]),
    )
    with replacing(path) as draft, import_h5py().File(draft, "w") as file:
        for name, values in counts.items():
            file[name] = np.array(values, dtype=np.int32)

        def padded(name: str, dtype: type, *shape: int) -> Any:
            chunks = (1, *shape)
            return file.create_dataset(
                name, (n_tasks, *shape), dtype, chunks=chunks, compression="lzf"
            )

        x, y = padded("X", np.float32, n_rows, n_columns), padded("y", np.float32, n_rows)
        nominal = padded("nominal", np.uint8, n_columns)
        for index, episode in enumerate(episodes):
            rows, columns = counts["num_datapoints"][index], counts["num_features"][index]
            x[index, :rows, :columns], y[index, :rows] = episode.to_arrays()
            nominal[index, :columns] = episode.nominal.numpy().astype(np.uint8)
