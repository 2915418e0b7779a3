"""The baselines on synthetic tasks: each is fitted anew to every task, on its context alone.

They are the models of the catalogue, given a full predictive distribution so that they can be
scored like a network. Both rules keep one unlucky context from causing a loss that would swamp
the mean over tasks:

- A classifier gets one imaginary row spread over all classes: (C p + 1 / K) / (C + 1).
- A regressor gets Student's t around its prediction, scaled by its cross-validated RMSE.

Shape letters: B tasks, C context rows, Q query rows, P columns, K classes, M components.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils import gen_batches
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from mini_tabpfn.data.episode import Batch
from mini_tabpfn.estimators.catalogue import make_model
from mini_tabpfn.estimators.classical import linear_model
from mini_tabpfn.estimators.scaling import DenseEncoder
from mini_tabpfn.evaluation.synthetic.bayes import bayes_prediction, known_noise
from mini_tabpfn.evaluation.synthetic.scores import (
    TaskScores,
    TaskSet,
    context_loc_and_scale,
    score_batch,
)
from mini_tabpfn.models.predictions import ClassPrediction, Mixture, Prediction
from mini_tabpfn.models.task_mlp import fit_task_mlps

FOLDS = 3  # of the cross-validation that estimates a regressor's error
MIN_RMSE = 0.02  # in standard deviations of the target; a perfect fit must not be a point mass
ROWS_PER_DEGREE_OF_FREEDOM = 4  # an RMSE from few rows is uncertain, which makes the tails heavy
WIDTHS_M = 2 ** (torch.arange(-4, 12) / 3)  # 0.4 to 13 times the RMSE, three to an octave
MLPS_AT_ONCE, MAX_PADDING = 128, 64  # tasks and padded columns in one batch, which bound its memory


@dataclass(frozen=True, eq=False)
class BaselineTask:
    """What a baseline sees of a task: no query labels, and a regression target standardised."""

    x_CP: np.ndarray
    y_C: np.ndarray
    x_QP: np.ndarray
    nominal_P: np.ndarray
    n_classes: int | None


# Probabilities [Q, K], or predicted targets [Q] with the RMSE on rows that were not fitted.
BaselineOutput = tuple[np.ndarray, np.ndarray | float]


def score_baseline(name: str, tasks: TaskSet) -> list[TaskScores]:
    """Fit a model of the catalogue, or `bayes`, to each task, and return the scores of each."""
    predictions: list[Prediction]
    if name == "bayes":
        predictions = [bayes_prediction(b, known_noise(tasks.source)) for b in tasks.batches]
    else:
        inputs = [task for batch in tasks.batches for task in _baseline_tasks(batch)]
        outputs = iter(_fit_mlps(inputs) if name == "mlp" else (_fit(name, t) for t in inputs))
        predictions = [_prediction(islice(outputs, len(b.y_context)), b) for b in tasks.batches]
    return list(chain.from_iterable(map(score_batch, predictions, tasks.batches)))


def _baseline_tasks(batch: Batch) -> list[BaselineTask]:
    y_BC = batch.y_context
    if batch.n_classes is None:
        loc_B1, scale_B1 = context_loc_and_scale(batch)
        y_BC = (y_BC - loc_B1) / scale_B1.masked_fill(scale_B1 == 0, 1)
    parts = (batch.x_context.double(), y_BC, batch.x_query.double(), batch.nominal)
    tasks = zip(*(part.numpy() for part in parts), strict=True)
    return [BaselineTask(x, y, query, nominal, batch.n_classes) for x, y, query, nominal in tasks]


def _prediction(outputs: Iterable[BaselineOutput], batch: Batch) -> Prediction:
    """Turn the outputs for a batch's tasks into distributions, by the module's two rules."""
    values, rmse_B = (torch.tensor(np.array(part)).double() for part in zip(*outputs, strict=True))
    rows = batch.y_context.shape[1]
    if batch.n_classes is not None:
        return ClassPrediction((values * rows + 1 / batch.n_classes).log())
    # Student's t with v degrees of freedom is a mixture of Gaussians. On a grid that is even in
    # log w, the one of width w has a weight proportional to w^-v exp(-v / (2 w^2)).
    freedom = 1 + rows / ROWS_PER_DEGREE_OF_FREEDOM
    log_weights_M = (-freedom * (WIDTHS_M.log() + 0.5 / WIDTHS_M**2)).log_softmax(0)
    scales_B1M = rmse_B.clamp(min=MIN_RMSE)[:, None, None] * WIDTHS_M
    components = torch.broadcast_tensors(log_weights_M, values[..., None], scales_B1M)
    return Mixture(components[0], components[1], components[2], *context_loc_and_scale(batch))


def _fit(name: str, task: BaselineTask) -> BaselineOutput:
    classify, x_CP, y_C, x_QP = task.n_classes is not None, task.x_CP, task.y_C, task.x_QP
    if name == "linear":  # encoded once for all its fits, which take less time than encoding does
        encoder = DenseEncoder.fit(x_CP, task.nominal_P)
        x_CP, x_QP = encoder.transform(x_CP), encoder.transform(x_QP)
        if (varies_P := np.ptp(x_CP, axis=0) > 0).any():
            x_CP, x_QP = x_CP[:, varies_P], x_QP[:, varies_P]
        else:
            name = "mean"

    def fitted(x_NP: np.ndarray, y_N: np.ndarray) -> Any:
        if name == "mean" or (y_N == y_N[0]).all():
            return (DummyClassifier() if classify else DummyRegressor()).fit(x_NP, y_N)
        if name == "linear":
            return linear_model(classify, x_NP).fit(x_NP, y_N)
        nominal = np.flatnonzero(task.nominal_P).tolist()
        return make_model(name, classify, categorical_features=nominal).fit(x_NP, y_N)

    model = fitted(x_CP, y_C)
    if task.n_classes is not None:
        probabilities_QK = np.zeros((len(x_QP), task.n_classes))
        probabilities_QK[:, model.classes_] = model.predict_proba(x_QP)
        return probabilities_QK, 0.0
    errors = []
    for fold in range(min(FOLDS, len(y_C))):
        held_C = np.arange(len(y_C)) % FOLDS == fold
        errors.append(fitted(x_CP[~held_C], y_C[~held_C]).predict(x_CP[held_C]) - y_C[held_C])
    return model.predict(x_QP), np.mean(np.concatenate(errors) ** 2) ** 0.5


def _fit_mlps(tasks: Sequence[BaselineTask]) -> list[BaselineOutput]:
    """The `mlp` baseline, with the tasks of one class count and a similar width as one batch."""
    encoders = [DenseEncoder.fit(task.x_CP, task.nominal_P) for task in tasks]
    contexts = [encoder.transform(task.x_CP) for encoder, task in zip(encoders, tasks, strict=True)]
    similar = defaultdict(list)
    for index, (task, context) in enumerate(zip(tasks, contexts, strict=True)):
        similar[task.n_classes, context.shape[1] // MAX_PADDING].append(index)
    groups = [same[i] for same in similar.values() for i in gen_batches(len(same), MLPS_AT_ONCE)]
    results: dict[int, BaselineOutput] = {}
    for group in groups:
        n_classes = tasks[group[0]].n_classes
        y_BC = pad_sequence([torch.tensor(tasks[i].y_C) for i in group], batch_first=True)
        x_BCP = _padded([contexts[i] for i in group])
        rows_B = torch.tensor([len(contexts[i]) for i in group])
        mlps = fit_task_mlps(x_BCP, y_BC if n_classes else y_BC.float(), n_classes, rows_B)
        outputs = mlps.predict(_padded([encoders[i].transform(tasks[i].x_QP) for i in group]))
        for i, output, loss in zip(group, outputs, mlps.held_back_loss_B, strict=True):
            results[i] = output[: len(tasks[i].x_QP)].numpy(), float(loss) ** 0.5
    return [results[index] for index in range(len(tasks))]


def _padded(tables: Sequence[np.ndarray]) -> Tensor:
    width = max(table.shape[1] for table in tables)
    widened = [pad(torch.tensor(table).float(), (0, width - table.shape[1])) for table in tables]
    return pad_sequence(widened, batch_first=True)
