"""Why the network gave an answer: Shapley values of the columns, and the weights of training rows.

The Shapley values are interventional (Lundberg and Lee, 2017): a column that is left out of a
coalition takes its cell from a background row. They are linear in the background, so each of its
rows is explained against on its own, with fresh coalitions, and the sampling errors average out.

Shape letters: Q query rows, N training rows, R background rows, P features, G columns (groups of
features), S coalitions, K outputs, D statistics of a row.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.ensemble import LabelledRows
from mini_tabpfn.estimators.learner import Learner
from mini_tabpfn.tables.cells import Floats

# KernelSHAP draws most coalitions in complementary pairs. One pair for each column could determine
# the values, and twice as many keep its regression well conditioned.
COALITIONS_PER_COLUMN, EXTRA_COALITIONS = 4, 16
PREDICTIONS_PER_ROW = 2400  # the budget, which decides how many background rows there are
MIN_BACKGROUND, MAX_BACKGROUND = 8, 64
CANDIDATE_ROWS, BACKGROUND_BINS, SWAP_ROUNDS = 2000, 8, 3
MEAN_WEIGHT = 2  # of a column's mean against one of its bins, in choosing the background
MAX_CELLS = 2**22  # of the made-up rows, or of the weights, that are held at a time


@dataclass(frozen=True, eq=False)
class PredictionExplanation:
    """What each column adds to some predictions, and which training rows they rest on.

    For a classifier, the arrays have a last axis of classes, and are probabilities.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_columns) or (n_rows, n_columns, n_classes)
        The Shapley values. A row's add up to its prediction minus `base_value`.
    base_value : float or ndarray of shape (n_classes,)
        The mean prediction for the background, a representative sample of the training rows.
    predictions : ndarray of shape (n_rows,) or (n_rows, n_classes)
        What `predict`, or `predict_proba`, gives.
    cells : DataFrame of shape (n_rows, n_columns)
        The rows that were explained, with the training columns' names.
    classes : ndarray of shape (n_classes,) or None
        The labels of a classifier.
    influential_rows : DataFrame or None
        What the estimator's method of that name gives. None for a network that weighs no rows.
    """

    values: Floats
    base_value: Floats
    predictions: Floats
    cells: pd.DataFrame
    classes: np.ndarray | None
    influential_rows: pd.DataFrame | None

    def to_frame(self) -> pd.DataFrame:
        """List the Shapley values, a row's largest first. A classifier's are for its prediction.

        Returns
        -------
        DataFrame
            `row` (a position), `column`, `cell`, `shapley_value`, `base_value` and `prediction`.
            For a classifier, these are probabilities of the class in `label`.
        """
        n_rows, n_columns = self.cells.shape
        values_QGK = self.values.reshape(n_rows, n_columns, -1)
        predictions_QK = self.predictions.reshape(n_rows, -1)
        row = np.arange(n_rows).repeat(n_columns)
        output = predictions_QK.argmax(1)[row]
        values = values_QGK[row, np.tile(np.arange(n_columns), n_rows), output]
        fields = {
            "row": row,
            **({} if self.classes is None else {"label": self.classes[output]}),
            "column": np.tile(self.cells.columns, n_rows),
            "cell": self.cells.astype(object).to_numpy().ravel(),
            "shapley_value": values,
            "base_value": np.atleast_1d(self.base_value)[output],
            "prediction": predictions_QK[row, output],
        }
        return pd.DataFrame(fields).take(np.lexsort([-abs(values), row])).reset_index(drop=True)


def import_shap() -> ModuleType:
    """Import shap, which is optional and slow to load."""
    try:
        import shap
    except ImportError as error:
        raise UserError(
            f"Shapley values need shap ({error}); run pip install 'mini-tabpfn[explain]'"
        ) from error
    return shap


def shapley_values(
    predict: Callable[[Floats], Floats],
    x_QP: Floats,
    training: LabelledRows,
    column_of_P: np.ndarray,
    n_columns: int,
    seed: int,
) -> tuple[Floats, Floats]:
    """Return the Shapley values, [Q, columns, K], and the base value, [K].

    `predict` gives [rows, K]. Features of one column enter a coalition together, and a column that
    has no feature gets zero. The training rows must be shuffled.
    """
    shap = import_shap()
    columns_G, group_P = np.unique(column_of_P, return_inverse=True)
    n_groups = len(columns_G)
    n_coalitions = min(2**n_groups, COALITIONS_PER_COLUMN * n_groups + EXTRA_COALITIONS)
    size = min(max(PREDICTIONS_PER_ROW // n_coalitions, MIN_BACKGROUND), MAX_BACKGROUND)
    background_RP, share_R = _background(training, size)
    base_RK, predictions_QK = predict(background_RP), predict(x_QP)
    unit = np.ptp(np.vstack([base_RK, predictions_QK])) or 1.0  # shap rounds values below 1e-10

    def game(other_P: Floats, base_K: Floats, coalitions_SG: Floats) -> Floats:
        """Return what each coalition adds to the base, for all rows and outputs, as [S, Q x K]."""
        if len(coalitions_SG) == 1 and np.ptp(coalitions_SG) == 0:  # empty or full, and so known
            return coalitions_SG[0, 0] * (predictions_QK - base_K).reshape(1, -1) / unit
        is_own_SP = coalitions_SG[:, group_P] > 0
        parts_QSK = []
        for chunk_QP in _chunks(x_QP, is_own_SP.size):
            mixed_QSP = np.where(is_own_SP, chunk_QP[:, None], other_P)
            answers = predict(mixed_QSP.reshape(-1, len(other_P)))
            parts_QSK.append(answers.reshape(len(chunk_QP), len(is_own_SP), -1) - base_K)
        return np.concatenate(parts_QSK).transpose(1, 0, 2).reshape(len(is_own_SP), -1) / unit

    values_QGK = np.zeros((len(x_QP), n_columns, base_RK.shape[1]))
    if n_groups == 0:
        return values_QGK, share_R @ base_RK
    with _seeded_numpy(seed):
        for other_P, base_K, share in zip(background_RP, base_RK, share_R, strict=True):
            own_game = partial(game, other_P, base_K)
            explainer = shap.KernelExplainer(own_game, np.zeros((1, n_groups)))
            own = explainer.shap_values(np.ones(n_groups), nsamples=n_coalitions, l1_reg=False)
            own_QGK = own.reshape(n_groups, len(x_QP), -1).transpose(1, 0, 2)
            values_QGK[:, columns_G] += share * unit * own_QGK
    return values_QGK, share_R @ base_RK


def _background(training: LabelledRows, size: int) -> tuple[Floats, Floats]:
    """Return at most `size` rows that stand for the training rows, and the share of each.

    In so small a random sample, every column would be off centre, and its values off by as much.
    So each row in turn is swapped for the one that best matches the table's histograms and means,
    of all columns and of the target. This is kernel herding (Chen, Welling and Smola, 2010).
    """
    candidates = training.take(np.arange(len(training.y_N))[:CANDIDATE_ROWS])
    x_NP, y_N, weight_N, nominal_P, n_classes = candidates
    share_N = weight_N / weight_N.sum()
    if len(y_N) <= size:
        return x_NP, share_N
    table = pd.DataFrame(np.column_stack([x_NP, y_N]))
    by_rank = np.ceil(table.rank(pct=True) * BACKGROUND_BINS)
    bins = OneHotEncoder().fit_transform(np.where([*nominal_P, bool(n_classes)], table, by_rank))
    table /= table.abs().max()  # so that no square overflows
    z_scores = ((table - table.mean()) / table.std()).fillna(0).to_numpy()
    statistics_ND = sparse.csr_array(sparse.hstack([bins, MEAN_WEIGHT * z_scores]))
    sq_norms_N, chosen_R = statistics_ND.power(2).sum(1), np.arange(size)
    for place in list(range(size)) * SWAP_ROUNDS:
        others_N = np.bincount(np.delete(chosen_R, place), minlength=len(y_N))
        lacking_D = (size * share_N - others_N) @ statistics_ND
        chosen_R[place] = (sq_norms_N - 2 * (statistics_ND @ lacking_D)).argmin()  # the nearest
    index_R, count_R = np.unique(chosen_R, return_counts=True)
    return x_NP[index_R], count_R / size


@contextmanager
def _seeded_numpy(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator, the only one that shap uses, and restore it afterwards."""
    state = np.random.get_state()
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        np.random.set_state(state)


def heaviest_rows(
    learner: Learner, x_QP: Floats, position_N: np.ndarray, n_rows: int
) -> pd.DataFrame:
    """List the `n_rows` training rows with the largest absolute weight in each query's answer.

    `position_N` gives the place in the user's table of each row that the learner holds.
    """
    found = []
    for chunk_QP in _chunks(x_QP, len(position_N)):
        for context_weight_N in _context_weights(learner, chunk_QP):
            weights = np.bincount(position_N, context_weight_N)  # a row may stand there repeatedly
            top = np.argsort(-abs(weights), kind="stable")[:n_rows]
            top = top[weights[top] != 0]
            found.append(pd.DataFrame({"training_row": top, "weight": weights[top]}))
    table = pd.concat(found, keys=range(len(found)), names=["row"])
    return table.reset_index("row").reset_index(drop=True)


def _context_weights(learner: Learner, x_QP: Floats) -> Floats:
    """Return the weights as [Q, N]. A zero-inflated target has two ensembles, which count alike."""
    own_QN = learner.ensemble.context_weights(x_QP)
    if learner.is_positive is None:
        return own_QN
    both_QN = learner.is_positive.context_weights(x_QP)
    both_QN[:, learner.rows.y_N > 0] += own_QN
    return both_QN / 2


def _chunks(x_QP: Floats, cells_per_row: int) -> list[Floats]:
    size = max(1, MAX_CELLS // cells_per_row)
    return [x_QP[start : start + size] for start in range(0, len(x_QP), size)]
