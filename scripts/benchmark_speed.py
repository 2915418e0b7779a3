"""Time the estimators and the commands beside their peers, on the same cores.

    python scripts/benchmark_speed.py DATA [--sections tables row command peers ...]

DATA is a folder of tables as `mtp eval-real` takes it; for `whole`, one with given splits. Peers
need the `benchmark` extra. tabicl and tabpfn get random weights in their default architecture,
which take as long as trained ones; nothing is downloaded. The slow sections, `limit`, `large`
and `whole`, run only when asked for.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sklearn.ensemble  # noqa: F401, so that no timed fit has to import it
import torch

from mini_tabpfn.estimators.catalogue import make_model
from mini_tabpfn.evaluation.metrics import calibration_error
from mini_tabpfn.evaluation.real import Maker, RealTable, load_tables
from mini_tabpfn.reporting.text import show_table
from mini_tabpfn.run_folders.provenance import peak_memory_mb

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
USUAL_ROWS, USUAL_COLUMNS, USUAL_CLASSES = 1000, 20, 10

ResultRows = Iterator[dict[str, Any]]
ours = partial(make_model, "mini_tabpfn")


class CatBoost:
    """Defaults, text as categories. Past two classes they are one-hot, or a fit takes minutes."""

    def __init__(self, classify: bool) -> None:
        import catboost

        self.make = catboost.CatBoostClassifier if classify else catboost.CatBoostRegressor
        self.classify = classify

    def fit(self, x: pd.DataFrame, y: np.ndarray) -> None:
        """Fit on as many threads as torch has."""
        self.text_fill = {name: "" for name in x if x[name].dtype.kind == "O"}
        self.model = self.make(
            cat_features=list(self.text_fill),
            one_hot_max_size=255 if self.classify and len(set(y)) > 2 else None,
            thread_count=torch.get_num_threads(),
            allow_writing_files=False,
            verbose=False,
        ).fit(self._filled(x), y)
        self.classes_ = self.model.classes_

    def predict(self, x: pd.DataFrame) -> np.ndarray:
        """Return class probabilities, or regression targets."""
        predict = self.model.predict_proba if self.classify else self.model.predict
        return predict(self._filled(x))

    predict_proba = predict

    def _filled(self, x: pd.DataFrame) -> pd.DataFrame:
        return x.fillna(self.text_fill).astype(dict.fromkeys(self.text_fill, str))


def random_tabicl(scratch: Path) -> Any:
    """Return tabicl's default architecture with random weights."""
    from tabicl import TabICLClassifier
    from tabicl._model.tabicl import TabICL

    torch.save({"config": {}, "state_dict": TabICL().state_dict()}, scratch / "random.ckpt")
    return TabICLClassifier(model_path=scratch / "random.ckpt", allow_auto_download=False)


def random_tabpfn() -> Any:
    """Return tabpfn's default architecture with random weights."""
    from tabpfn import TabPFNClassifier
    from tabpfn.architectures.tabpfn_v3_5 import TabPFNV3p5Config, get_architecture
    from tabpfn.base import ModelSpecs
    from tabpfn.constants import ModelVersion
    from tabpfn.inference_config import InferenceConfig

    config = TabPFNV3p5Config(max_num_classes=USUAL_CLASSES, num_buckets=5000)
    # Later versions keep their preprocessing settings with their weights.
    preprocessing = InferenceConfig.get_default("multiclass", ModelVersion.V2_5)
    specs = ModelSpecs(get_architecture(config).eval(), config, preprocessing)
    return TabPFNClassifier(model_path=specs, ignore_pretraining_limits=True)


def made_up(rows: int, columns: int = USUAL_COLUMNS, classes: int = 2) -> RealTable:
    """`rows` to train on and 1,000 at most to score: classes that are slices of a noisy score."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows + min(rows, USUAL_ROWS), columns))
    score = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + x[:, 3] + 0.3 * rng.normal(size=len(x))
    y = score.argsort().argsort() * classes // len(x)
    return RealTable("made up", pd.DataFrame(x, copy=False), y, classify=True)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """Return the median wall-clock time of `work`."""
    return float(np.median(timeit.repeat(work, number=1, repeat=repeats)))


def fit_and_predict(model: Any, table: RealTable, rows: int) -> float:
    """Fit on the first `rows` rows, and return the error on the others."""
    return table.error(model, np.arange(rows), np.arange(rows, len(table.y)))


def warm_up() -> None:
    """Load the checkpoint once, since that is not part of a fit."""
    fit_and_predict(ours(True), made_up(20), 20)


def in_own_process(work: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """Call `work` in a new process, so that the peak memory is its own."""
    with ProcessPoolExecutor(1, initializer=warm_up, max_tasks_per_child=1) as pool:
        return pool.submit(work, *arguments).result()


def scaled(rows: int, columns: int, classes: int) -> dict[str, Any]:
    """Return the time and peak memory on a made-up table of this shape."""
    table, model = made_up(rows, columns, classes), ours(True)
    taken = seconds(partial(fit_and_predict, model, table, rows))
    one_row = seconds(partial(model.predict_proba, table.x[-1:]), repeats=30)
    shape = {"rows": rows, "columns": columns, "classes": classes}
    return shape | {"seconds": taken, "one row, ms": 1000 * one_row, "peak MB": peak_memory_mb()}


def relative_times(times: dict[str, float]) -> ResultRows:
    """Yield each time, and its ratio to the first."""
    first = next(iter(times.values()))
    for work, taken in times.items():
        yield {"work": work, "seconds": taken, "times the first": taken / first}


def reliability(model: Any, table: RealTable, test: np.ndarray) -> dict[str, float]:
    """Return the calibration error, or the coverage of 90% intervals if the model has them."""
    x, y = table.x.iloc[test], table.y[test]
    if table.classify:
        places = pd.Index(model.classes_).get_indexer(y)
        return {"calibration error": calibration_error(places, model.predict_proba(x))}
    if not hasattr(model, "predict_quantiles"):
        return {}
    low, high = model.predict_quantiles(x, [0.05, 0.95]).T
    return {"90% coverage": float(np.mean((low <= y) & (y <= high)))}


def tables(data: Path, rows: int) -> ResultRows:
    """One split of each table: the median time to fit and predict, and mean calibration."""
    makers: dict[str, Maker] = {"mini_tabpfn": ours, "catboost": CatBoost}
    real = load_tables(data)
    for name, make in makers.items():
        times, scores = [], []
        for table in real:
            model, (train, test) = make(table.classify), next(table.splits(1, rows))
            times.append(seconds(partial(table.error, model, train, test)))
            scores.append(reliability(model, table, test))
        yield {"model": name, "seconds": np.median(times)} | pd.DataFrame(scores).mean().to_dict()


def peers(data: Path, rows: int) -> ResultRows:
    """Fit and predict on a made-up table of 20 columns; the peers have random weights."""
    work = partial(fit_and_predict, table=made_up(rows), rows=rows)
    with tempfile.TemporaryDirectory() as scratch:
        times = {"mini_tabpfn": seconds(partial(work, ours(True)), repeats=3)}
        times["tabicl"] = seconds(partial(work, random_tabicl(Path(scratch))))
        times["tabpfn"] = seconds(partial(work, random_tabpfn()))
    return relative_times(times)


def row(data: Path, rows: int) -> ResultRows:
    """One new row, from a DataFrame."""
    table, model = made_up(rows), ours(True)
    x, y, new = table.x[:rows], table.y[:rows], table.x[-1:]
    again = seconds(lambda: model.fit(x, y).predict_proba(new), repeats=3)
    cached = seconds(lambda: model.predict_proba(new), repeats=100)
    return relative_times({"on the cached context": cached, "fitting again": again})


def process(*arguments: str) -> Callable[[], object]:
    """Return a function that runs Python with these arguments."""
    return partial(subprocess.check_output, [sys.executable, *arguments], cwd=EXAMPLES)


def mtp(words: str, runs_dir: str) -> Callable[[], object]:
    """Return a function that runs an `mtp` command."""
    return process("-m", "mini_tabpfn", *shlex.split(words), f"runs_dir={runs_dir}")


def command(data: Path, rows: int) -> ResultRows:
    """Whole processes, median of five."""
    with tempfile.TemporaryDirectory() as scratch:
        predict = mtp("predict train=houses.csv test=new.csv target='Sale Price'", scratch)
        for work, run in {
            "import torch": process("-c", "import torch"),
            "predict": predict,
        }.items():
            yield {"work": work, "seconds": seconds(run, repeats=5)}


def others(data: Path, rows: int) -> ResultRows:
    """The other commands as whole processes, once each. The made-up files have 20 columns."""
    with tempfile.TemporaryDirectory() as scratch:
        small, big = f"{scratch}/{rows}.csv", f"{scratch}/{20 * rows}.csv"
        for file, count in ((small, rows), (big, 20 * rows)):
            table = made_up(count)
            table.x.assign(y=table.y)[:count].to_csv(file, index=False)
        for words in (
            "sample",
            "train train.steps=1",
            "eval-heldout",
            "eval-ood",
            "report",
            "eval-real",
            f"predict train={small} test={big} target=y",
            f"predict train={big} test={small} target=y",
            "compare data=houses.csv target='Sale Price'",
            f"compare data={big} target=y",
        ):
            yield {
                "work": words.replace(f"{scratch}/", ""),
                "seconds": seconds(mtp(words, scratch)),
            }


def whole(data: Path, rows: int) -> ResultRows:
    """Whole tables with a given split: the seconds to fit and predict them all."""
    real = load_tables(data)
    makers: dict[str, Maker] = {"mini_tabpfn": ours, "catboost": CatBoost}
    return relative_times(
        {
            name: sum(table.score(make, 1, rows)["seconds"] for table in real)
            for name, make in makers.items()
        }
    )


def scale(data: Path, rows: int) -> ResultRows:
    """A usual table, then ten times its rows, its columns and its classes."""
    usual = np.array([rows, USUAL_COLUMNS, USUAL_CLASSES])
    for factors in [(1, 1, 1), (10, 1, 1), (1, 10, 1), (1, 1, 10)]:
        yield in_own_process(scaled, *(usual * factors).tolist())


def large(data: Path, rows: int) -> ResultRows:
    """A hundred times the rows of a usual table, with its columns and with 100."""
    for columns in (USUAL_COLUMNS, 100):
        yield in_own_process(scaled, 100 * rows, columns, 2)


def limit(data: Path, rows: int) -> ResultRows:
    """A thousand times the rows of a usual table, and 100 columns: the most that `fit` takes."""
    yield in_own_process(scaled, 1000 * rows, 100, 2)


def main() -> None:
    """Print a table for each section, under the section's docstring."""
    # A process inherits its parent's peak memory, so the sections that report one come first.
    in_order = limit, large, whole, scale, tables, row, command, peers, others
    sections = {section.__name__: section for section in in_order}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--sections", nargs="+", choices=sections, default=list(sections)[3:])
    parser.add_argument("--rows", type=int, default=USUAL_ROWS, help="fewer, to try the script out")
    options = parser.parse_args()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads", flush=True)
    warm_up()
    for name in filter(options.sections.__contains__, sections):
        results = pd.DataFrame(sections[name](options.data, options.rows))
        show_table(results, sections[name].__doc__)


if __name__ == "__main__":
    main()
