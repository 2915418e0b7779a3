"""TabNet's fit time beside pytorch-tabnet's, and what pretraining gains when labels are few.

`speed` needs the `benchmark` extra. Times are CPU seconds on one thread, the least of three fits.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_breast_cancer, load_digits, make_friedman1

from mini_tabpfn.evaluation.selection.comparison import score
from mini_tabpfn.reporting.text import show_table
from mini_tabpfn.tabnet.config import TabNetConfig
from mini_tabpfn.tabnet.estimators import TabNetClassifier, TabNetRegressor
from mini_tabpfn.tabnet.fitting import FINE_TUNING

# Rows, columns, batch size and epochs. The network is pytorch-tabnet's default.
SIZES = [(1024, 20, 128, 25), (32_768, 50, 1024, 5)]
NETWORK: dict[str, Any] = {"n_steps": 3, "n_shared": 2, "n_independent": 2, "gamma": 1.3}
LABELS, TEST_ROWS, REPEATS = 50, 250, 3
# Fine-tuning lowers the learning rate, so the second row shows what that alone is worth.
METHODS: dict[str, tuple[bool, dict[str, Any]]] = {
    "labels only": (False, {}),
    "labels only, lower rate": (False, {"learning_rate": TabNetConfig.learning_rate * FINE_TUNING}),
    "pretrained": (True, {}),
}


def speed() -> Iterator[dict[str, Any]]:
    from pytorch_tabnet.tab_model import TabNetRegressor as Peer

    warnings.filterwarnings("ignore", "No early stopping")
    for rows, columns, batch_size, epochs in SIZES:
        x, y = make_friedman1(rows + 1000, columns, noise=1, random_state=0)
        x, y = (x - x.mean(0)) / x.std(0), (y[:, None] - y.mean()) / y.std()
        updates = epochs * rows // batch_size
        ours = TabNetRegressor(
            **NETWORK,
            n_estimators=1,
            width=8,
            mask="sparsemax",
            sparsity=0.001,
            learning_rate=0.02,
            weight_decay=0,
            batch_size=batch_size,
            max_updates=updates,
            validation_fraction=0,
            device="cpu",
        )
        peer = Peer(**NETWORK, clip_value=None, verbose=0, device_name="cpu")
        schedule = {"max_epochs": epochs, "batch_size": batch_size, "compute_importance": False}
        row: dict[str, Any] = {"table": f"{rows:,} x {columns}", "updates": updates}
        for name, model, options in [("ours", ours, {}), ("peer", peer, schedule)]:
            seconds = []
            for _ in range(REPEATS):
                start = time.process_time()
                model.fit(x[:rows], y[:rows], **options)
                seconds.append(time.process_time() - start)
            error = np.sqrt(np.mean((model.predict(x[rows:]) - y[rows:]) ** 2))
            row |= {f"{name} seconds": min(seconds), f"{name} RMSE": error}
        yield row | {"speed-up": row["peer seconds"] / row["ours seconds"]}


def pretraining(files: list[Path]) -> Iterator[dict[str, Any]]:
    loaders = {"digits": load_digits, "breast cancer": load_breast_cancer}
    tables = {file.name: pd.read_csv(file) for file in files}
    tables = tables or {name: load(as_frame=True).frame for name, load in loaders.items()}
    for name, table in tables.items():
        for method, (pretrained, settings) in METHODS.items():
            scores = []
            for seed in range(REPEATS):
                x = table.sample(frac=1, random_state=seed)
                y, unlabelled = x.pop("target"), x[LABELS:-TEST_ROWS]
                model = TabNetClassifier(random_state=seed, **settings)
                model.fit(x[:LABELS], y[:LABELS], X_unlabelled=unlabelled if pretrained else None)
                scores.append(score(model, x[-TEST_ROWS:], y[-TEST_ROWS:]))
            means = pd.DataFrame(scores)[["accuracy", "log_loss"]].mean()
            yield {"table": name, "method": method, **means}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "pretraining"])
    parser.add_argument(
        "--tables", nargs="+", type=Path, default=[], help="CSVs with labels in a column `target`"
    )
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.only != "pretraining":
        show_table(pd.DataFrame(speed()), "Fit time at equal settings")
    if arguments.only != "speed":
        title = f"{LABELS} labelled rows, mean of {REPEATS} splits"
        show_table(pd.DataFrame(pretraining(arguments.tables)), title)


if __name__ == "__main__":
    main()
