"""The choices that `fit` makes for one table, before the network reads it as its context.

Where a choice needs evidence, the network is tried on rows that are held out of the training rows.

Shape letters: N rows, P columns, K outputs.
"""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from mini_tabpfn.estimators import repeats
from mini_tabpfn.estimators.distribution import LogScale, skewness
from mini_tabpfn.estimators.ensemble import LabelledRows
from mini_tabpfn.estimators.learner import Choices, Learner, tempered
from mini_tabpfn.estimators.scoring import MIN_PROBABILITY
from mini_tabpfn.estimators.views import MAX_COLUMNS
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.threads import parallel_map

MAX_CONTEXT_ROWS, MAX_CONTEXT_CELLS = 400_000, 20_000_000  # to stay within about 10 GB
MIN_ROWS = 30  # fewer say too little about the target's shape, and leave none to hold out
MIN_ZEROS, MIN_ZERO_SHARE = 5, 0.01  # fewer zeros are ordinary values that happen to be zero
MIN_SKEWNESS = 1.0  # below it, a log scale changes little
LOG_FLOOR = 0.1  # of the least target: on a log scale, a positive target's answers stay positive
FOLDS, HELD_OUT_ROWS = 4, 300  # folds are held out until there are this many rows to judge by
SCALE_WEIGHTS = (1, 2)  # on the target's own scale a few rows decide the error, so it counts less
TRIAL_ROWS = 600  # enough to tell which of two scales suits the target
# With this many columns, and few rows for each, the kernel has been fitted to the labels so closely
# that the network's leave-one-out errors are too small.
WIDE_COLUMNS, ROWS_PER_COLUMN = 100, 10
# None is below 1: where a fold's fewer rows leave the network unsure, all rows may not.
TEMPERATURES = np.geomspace(1, 8, 50)
COVERAGE = 0.9  # of the interval that is calibrated
MAX_PAIRS = 500  # of repeated rows: enough to measure how often they are copies


def context_order(rows: LabelledRows, seed: int) -> np.ndarray:
    """Return the rows that the network reads, shuffled: all, unless they are past its limits."""
    n_rows, n_columns = rows.x_NP.shape
    order_N = np.random.default_rng(seed).permutation(n_rows)
    most = min(MAX_CONTEXT_ROWS, MAX_CONTEXT_CELLS // min(max(n_columns, 1), MAX_COLUMNS))
    if n_rows <= most:
        return order_N
    message = f"the network reads a random {most:,} of the {n_rows:,} training rows"
    warnings.warn(message, stacklevel=1)
    one_of_each = np.unique(rows.y_N, return_index=True)[1] if rows.n_classes else order_N[:0]
    return np.append(order_N[:most], np.setdiff1d(one_of_each, order_N[:most]))


def choose(network: InContextModel, rows: LabelledRows, seed: int) -> Choices:
    """Choose how to treat the target, and how far to trust the network. The rows are shuffled."""
    choices = Choices() if rows.n_classes else _for_numbers(network, rows, seed)
    n_rows, n_columns = rows.x_NP.shape
    if n_columns > WIDE_COLUMNS and MIN_ROWS <= n_rows < ROWS_PER_COLUMN * n_columns:
        choices = replace(choices, temperature=_temperature(network, rows, choices, seed))
    return choices


def measure_copies(learner: Learner, table: LabelledRows, distinct: repeats.DistinctRows) -> float:
    """Return how often a row that repeats a training row has that row's label, beyond the model."""
    left_out, match = repeats.repeated_pairs(distinct)
    if len(match) == 0:
        return 0.0
    spaced = slice(None, None, 1 + len(match) // MAX_PAIRS)
    x_NP, labels = (
        table.x_NP[match[spaced]],
        (table.y_N[left_out[spaced]], table.y_N[match[spaced]]),
    )
    if table.n_classes is None:
        values = *labels, learner.distribution(x_NP).mean[0].numpy()
        outputs = [(y_N - table.y_N.min()) / (np.ptp(table.y_N) or 1) for y_N in values]
    else:
        outputs = [y_N[:, None] == np.arange(table.n_classes) for y_N in labels]
        outputs.append(learner.probabilities(x_NP))
    n_repeats = distinct.count_G.sum() - distinct.x_id_G[-1] - 1
    return repeats.copy_probability(outputs[0], outputs[1], outputs[2], float(n_repeats))


def _for_numbers(network: InContextModel, rows: LabelledRows, seed: int) -> Choices:
    y_N, is_zero_N = rows.y_N, rows.y_N == 0
    non_negative = bool(y_N.min() >= 0)
    has_zeros = is_zero_N.sum() >= MIN_ZEROS and is_zero_N.mean() >= MIN_ZERO_SHARE
    zero_inflated = bool(non_negative and has_zeros and not is_zero_N.all())
    plain = Choices(0.0 if non_negative else -math.inf, zero_inflated)
    amounts = rows.take(np.flatnonzero(~is_zero_N)) if zero_inflated else rows
    if len(amounts.y_N) < MIN_ROWS or skewness(amounts.y_N) < MIN_SKEWNESS:
        return plain

    log_scale = LogScale.fit(amounts.y_N, minimum=0.0 if zero_inflated else float(y_N.min()))
    logged = replace(
        plain,
        log_scale=log_scale,
        floor=float(LOG_FLOOR * y_N.min()) if non_negative else plain.floor,
    )
    trial_rows = amounts.take(np.arange(len(amounts.y_N))[:TRIAL_ROWS])

    def loss(choices: Choices) -> float:
        """Add up the logs of two squared errors: of the mean, and of the median's log."""
        errors = np.zeros(2)
        for learner, held in _folds(
            network, trial_rows, replace(choices, zero_inflated=False), seed
        ):
            y_BN, distribution = torch.tensor(held.y_N)[None], learner.distribution(held.x_NP)
            median_BN = distribution.quantiles(torch.tensor([0.5]))[..., 0]
            plain_BN = (distribution.mean - y_BN) / log_scale.offset
            median_BN = median_BN.clamp(min=log_scale.minimum)
            logged_BN = log_scale.forward(median_BN) - log_scale.forward(y_BN)
            errors += torch.cat([plain_BN, logged_BN]).square().numpy() @ held.weight_N
        return float(np.log(errors + 1e-300) @ SCALE_WEIGHTS)

    plain_loss, logged_loss = parallel_map(loss, [plain, logged])
    return logged if logged_loss < plain_loss else plain


def _temperature(network: InContextModel, rows: LabelledRows, choices: Choices, seed: int) -> float:
    """Return the temperature with the best held-out log loss, or the best coverage."""
    scores_T, total = np.zeros(len(TEMPERATURES)), 0.0
    if choices.zero_inflated:
        rows, choices = rows.take(np.flatnonzero(rows.y_N)), replace(choices, zero_inflated=False)
        if len(rows.y_N) < MIN_ROWS:
            return 1.0
    for learner, held in _folds(network, rows, choices, seed):
        total += held.weight_N.sum()
        if rows.n_classes:
            probabilities_NK = learner.probabilities(held.x_NP)
            of_label = np.arange(len(held.y_N)), held.y_N
            each = [tempered(probabilities_NK, value)[of_label] for value in TEMPERATURES]
            scores_T -= np.log(np.clip(each, MIN_PROBABILITY, 1)) @ held.weight_N
        else:
            distribution, y_BN = learner.distribution(held.x_NP), torch.tensor(held.y_N)[None]
            levels_TN = torch.cat([distribution.widened(value).cdf(y_BN) for value in TEMPERATURES])
            scores_T += ((levels_TN - 0.5).abs() <= COVERAGE / 2).numpy() @ held.weight_N
    losses_T = scores_T if rows.n_classes else np.abs(scores_T / total - COVERAGE)
    return float(np.median(TEMPERATURES[losses_T == losses_T.min()]))


def _folds(
    network: InContextModel, rows: LabelledRows, choices: Choices, seed: int
) -> Iterator[tuple[Learner, LabelledRows]]:
    """Yield a learner of one member on most of the rows, and the rest of the rows."""
    fold_N = np.arange(len(rows.y_N)) % FOLDS
    for fold in range(FOLDS):
        if (fold_N < fold).sum() < HELD_OUT_ROWS:
            learner = Learner(network, rows.take(fold_N != fold), choices, 1, seed)
            yield learner, rows.take(fold_N == fold)
