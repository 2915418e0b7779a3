"""Tables drawn per CPU-second: the default prior beside tabicl's `graph_scm`, at equal sizes.

Needs the `benchmark` extra. Both draw classification and regression tables on one thread.
"""

import argparse
import itertools
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
import yaml
from tabicl.prior import PriorDataset
from threadpoolctl import threadpool_limits

from mini_tabpfn.data.scm.config import PriorConfig
from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.data.source import batches
from mini_tabpfn.reporting.text import show_table

SIZES = [(256, 16), (1024, 50)]
TABLES_PER_CALL = 8


def ours(rows: int, features: int) -> Callable[[int], object]:
    """Return a function that draws the next few tables of the default prior."""
    sizes = {"features": features, "context_rows": rows - rows // 4, "query_rows": rows // 4}
    words = [f"prior.{key}=[{size},{size}]" for key, size in sizes.items()]
    shown = subprocess.check_output([sys.executable, "-m", "mini_tabpfn", "sample", "-c", *words])
    prior = Prior(PriorConfig(**yaml.safe_load(shown)["prior"]), Seeds())
    return lambda call: batches(
        prior, "train", range(call * TABLES_PER_CALL, (call + 1) * TABLES_PER_CALL)
    )


def graph_scm(rows: int, features: int) -> Callable[[int], object]:
    """Return a function that draws the next few tables of tabicl's prior."""
    np.random.seed(0)  # tabicl draws from the global generators
    torch.manual_seed(0)
    settings = {"min_features": features, "max_features": features, "max_seq_len": rows}
    priors = [
        PriorDataset(regression, TABLES_PER_CALL // 2, prior_type="graph_scm", n_jobs=1, **settings)
        for regression in (False, True)
    ]
    return lambda call: [prior.get_batch() for prior in priors]


def tables_per_second(draw: Callable[[int], object], seconds: float) -> float:
    """Call `draw` for this much CPU time, and return its rate."""
    draw(0)  # lazy imports and caches are not part of the rate
    started, calls = time.process_time(), itertools.count(1)
    while True:
        draw(call := next(calls))
        if (spent := time.process_time() - started) >= seconds:
            return call * TABLES_PER_CALL / spent


def main() -> None:
    """Print both rates at each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="CPU time per prior and size")
    seconds = parser.parse_args().seconds
    torch.set_num_threads(1)
    results = []
    with threadpool_limits(1):
        for rows, features in SIZES:
            own, peer = (tables_per_second(p(rows, features), seconds) for p in (ours, graph_scm))
            results.append((f"{rows} x {features}", own, peer, own / peer))
    columns = ["rows x features", "default", "graph_scm", "ratio"]
    show_table(pd.DataFrame(results, columns=columns), "Tables per CPU-second")


if __name__ == "__main__":
    main()
