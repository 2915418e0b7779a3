"""The log loss, which the estimators and every evaluation share."""

import numpy as np
from numpy.typing import ArrayLike

# A class that training never saw has probability zero. With this floor such a row costs 9.2, so it
# cannot decide a comparison alone.
MIN_PROBABILITY = 1e-4


def log_loss(
    y: ArrayLike,
    probabilities: np.ndarray,
    classes: ArrayLike | None = None,
    floor: float = MIN_PROBABILITY,
) -> float:
    """Return the mean over rows of -log(max(p, floor)), where p is the true class's probability.

    Parameters
    ----------
    y : array-like of shape (n_rows,)
        The true labels. One that is not among `classes` has p = 0.
    probabilities : ndarray of shape (n_rows, n_classes)
        The predicted probabilities.
    classes : array-like of shape (n_classes,), optional
        The label of each column, such as an estimator's `classes_`. By default 0, 1, 2 and so on.
    floor : float, default=1e-4
        The least probability that a row is credited with.

    Returns
    -------
    float
        The loss in nats.
    """
    classes = np.arange(probabilities.shape[1]) if classes is None else np.asarray(classes)
    of_true_class = (probabilities * (np.asarray(y)[:, None] == classes)).sum(1)
    return float(-np.log(of_true_class.clip(floor)).mean())
