"""Scores of one task's predictions. A score that a task cannot have is NaN.

These are plain NumPy, and the tests check each against scikit-learn's. Evaluations score thousands
of small tasks, on which scikit-learn's input checks make its metrics about 50 times slower.

Shape letters: Q query rows, K classes, N bins of confidence.
"""

import math

import numpy as np

from mini_tabpfn.estimators.scoring import log_loss

CALIBRATION_BINS = 10  # the usual number, each 0.1 wide
EPSILON = float(np.finfo(np.float64).eps)


def classification_metrics(
    y_Q: np.ndarray, probabilities_QK: np.ndarray, floor: float = EPSILON
) -> dict[str, float]:
    """Score predicted class probabilities.

    Parameters
    ----------
    y_Q : ndarray of int
        The true classes, as column numbers of `probabilities_QK`.
    probabilities_QK : ndarray
        The predicted probabilities.
    floor : float
        The least probability that the log loss counts. The default is scikit-learn's.

    Returns
    -------
    dict of str to float
        `log_loss`, `accuracy`, `auc` and `ece`, the expected calibration error.
    """
    return {
        "log_loss": log_loss(y_Q, probabilities_QK, floor=floor),
        "accuracy": float(np.mean(probabilities_QK.argmax(1) == y_Q)),
        "auc": auc(y_Q, probabilities_QK),
        "ece": calibration_error(y_Q, probabilities_QK),
    }


def regression_metrics(y_Q: np.ndarray, predicted_Q: np.ndarray) -> dict[str, float]:
    """Return `mse` = mean(e²), `mae` = mean(|e|) and `r2` = 1 - mse / var(y), for errors e."""
    errors_Q = predicted_Q - y_Q
    mse, variance = float(np.mean(errors_Q**2)), float(np.var(y_Q))
    r2 = 1 - mse / variance if np.ptp(y_Q) > 0 else math.nan
    return {"mse": mse, "mae": float(np.mean(np.abs(errors_Q))), "r2": r2}


def auc(y_Q: np.ndarray, probabilities_QK: np.ndarray) -> float:
    """Return the ROC AUC of each class that occurs against the rest, averaged over those classes.

    AUC = P(s > t) + P(s = t) / 2, where s is the probability that the class gets in a random row of
    that class, and t the probability that it gets in a random other row.
    """
    present = np.unique(y_Q)
    if len(present) < 2:
        return math.nan
    areas = []
    for label in [1] if probabilities_QK.shape[1] == 2 else present:
        positives = probabilities_QK[y_Q == label, label]
        negatives = np.sort(probabilities_QK[y_Q != label, label])
        # For each positive, the negatives below it, without and with ties.
        below = [np.searchsorted(negatives, positives, side) for side in ("left", "right")]
        areas.append(np.mean(below) / len(negatives))
    return float(np.mean(areas))


def calibration_bins(y_Q: np.ndarray, probabilities_QK: np.ndarray) -> np.ndarray:
    """Sort rows into equal bins of confidence, which is a row's largest probability.

    Returns
    -------
    ndarray of shape (3, N)
        For each bin: its rows, their summed confidence, and how many are classified correctly.
        The arrays of several tasks can be added.
    """
    confidence_Q, correct_Q = probabilities_QK.max(1), probabilities_QK.argmax(1) == y_Q
    bins_Q = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidence_Q)
    weights = (None, confidence_Q, correct_Q)
    return np.stack([np.bincount(bins_Q, weight_Q, CALIBRATION_BINS) for weight_Q in weights])


def calibration_error(y_Q: np.ndarray, probabilities_QK: np.ndarray) -> float:
    """Return the expected calibration error (ECE) of one task."""
    return binned_calibration_error(calibration_bins(y_Q, probabilities_QK))


def binned_calibration_error(bins_3N: np.ndarray) -> float:
    """Return ECE = sum over bins of |summed confidence - correct rows| / all rows."""
    rows_N, confidence_N, correct_N = bins_3N
    return float(np.abs(confidence_N - correct_N).sum() / rows_N.sum())
