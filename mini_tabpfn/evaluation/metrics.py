"""Scores of one task's predictions.

Plain NumPy, since scikit-learn's input checks cost more than these scores do on a small task.
The tests hold each one to scikit-learn's. A score that a task cannot have is NaN.
Shape letters: Q query rows, K classes, N bins.
"""

import math

import numpy as np

CALIBRATION_BINS = 10
SMALLEST_PROBABILITY = float(np.finfo(np.float64).eps)
MIN_PROBABILITY = 1e-4  # on real tables, so that one row of an unseen class cannot decide


def classification_metrics(y_Q: np.ndarray, probabilities_QK: np.ndarray) -> dict[str, float]:
    """Labels are column numbers of the probabilities."""
    return {
        "log_loss": log_loss(y_Q, probabilities_QK),
        "accuracy": float(np.mean(probabilities_QK.argmax(1) == y_Q)),
        "auc": auc(y_Q, probabilities_QK),
        "ece": calibration_error(y_Q, probabilities_QK),
    }


def regression_metrics(y_Q: np.ndarray, predicted_Q: np.ndarray) -> dict[str, float]:
    errors_Q = predicted_Q - y_Q
    mse, variance = float(np.mean(errors_Q**2)), float(np.var(y_Q))
    return {
        "mse": mse,
        "mae": float(np.mean(np.abs(errors_Q))),
        "r2": 1 - mse / variance if np.ptp(y_Q) > 0 else math.nan,
    }


def log_loss(
    y_Q: np.ndarray, probabilities_QK: np.ndarray, floor: float = SMALLEST_PROBABILITY
) -> float:
    return float(-np.log(probabilities_QK[np.arange(len(y_Q)), y_Q].clip(floor)).mean())


def auc(y_Q: np.ndarray, probabilities_QK: np.ndarray) -> float:
    """ROC AUC of each class that occurs against the rest, averaged. A tie counts half."""
    present = np.unique(y_Q)
    if len(present) < 2:
        return math.nan
    areas = []
    for label in [1] if probabilities_QK.shape[1] == 2 else present:
        own = probabilities_QK[y_Q == label, label]
        others = np.sort(probabilities_QK[y_Q != label, label])
        beaten = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
        areas.append(beaten.mean() / (2 * len(others)))
    return float(np.mean(areas))


def calibration_bins(y_Q: np.ndarray, probabilities_QK: np.ndarray) -> np.ndarray:
    """[3, N]: rows, summed confidence and right answers per bin. Those of many tasks add up."""
    confidence_Q, right_Q = probabilities_QK.max(1), probabilities_QK.argmax(1) == y_Q
    bins_Q = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidence_Q)
    return np.stack(
        [np.bincount(bins_Q, summed, CALIBRATION_BINS) for summed in (None, confidence_Q, right_Q)]
    )


def calibration_error(y_Q: np.ndarray, probabilities_QK: np.ndarray) -> float:
    """Expected calibration error: the mean gap between confidence and accuracy, over bins."""
    return binned_calibration_error(calibration_bins(y_Q, probabilities_QK))


def binned_calibration_error(bins_3N: np.ndarray) -> float:
    rows_N, confidence_N, right_N = bins_3N
    return float(np.abs(confidence_N - right_N).sum() / rows_N.sum())
