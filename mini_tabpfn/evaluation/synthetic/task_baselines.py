"""The baselines on synthetic tasks: each is fitted anew to every task, on its context alone.

They are the models of baselines.py, given a full predictive distribution so that they can be
scored like the network. A regressor gets Student's t, as wide as its errors on context rows that it
did not fit. A classifier gets one imaginary row spread over all classes. Both keep one unlucky
context from costing a baseline a loss that would swamp the mean.

Shape letters: B tasks, C context rows, Q query rows, P columns, K classes, M components.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from sklearn.utils import gen_batches
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from mini_tabpfn.data.episode import Batch
from mini_tabpfn.data.scm.config import PriorConfig
from mini_tabpfn.estimators.catalogue import make_model
from mini_tabpfn.estimators.scaling import DenseEncoder
from mini_tabpfn.evaluation.synthetic.scores import (
    Scores,
    TaskSet,
    context_centre_and_unit,
    score_batch,
)
from mini_tabpfn.models.predictions import ClassPrediction, Mixture, Prediction
from mini_tabpfn.models.task_mlp import fit_task_mlps

FOLDS = 3
MIN_SPREAD = 0.02  # in standard deviations of the target
MLPS_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class Question:
    """What a baseline sees of a task: no query labels, and a regression target standardised."""

    x_CP: np.ndarray
    y_C: np.ndarray
    x_QP: np.ndarray
    nominal_P: np.ndarray
    n_classes: int | None


# Probabilities [Q, K], or a mean [Q] with a standard deviation.
Answer = tuple[np.ndarray, np.ndarray | float]


def score_baseline(name: str, tasks: TaskSet) -> list[Scores]:
    predictions: list[Prediction]
    if name == "bayes":
        predictions = [
            bayes_prediction(batch, tasks.prior.noise_scale[0]) for batch in tasks.batches
        ]
    else:
        questions = [question for batch in tasks.batches for question in _questions(batch)]
        answers = iter(_mlps(questions) if name == "mlp" else (_fit(name, q) for q in questions))
        predictions = [
            _prediction(list(islice(answers, len(batch.y_context))), batch)
            for batch in tasks.batches
        ]
    pairs = zip(predictions, tasks.batches, strict=True)
    return [task for pair in pairs for task in score_batch(*pair)]


def _questions(batch: Batch) -> list[Question]:
    y_BC = batch.y_context
    if batch.n_classes is None:
        loc_B1, scale_B1 = context_centre_and_unit(batch)
        y_BC = (y_BC - loc_B1) / scale_B1.masked_fill(scale_B1 == 0, 1)
    parts = (batch.x_context.double(), y_BC, batch.x_query.double(), batch.nominal)
    return [
        Question(x_CP, y_C, x_QP, nominal_P, batch.n_classes)
        for x_CP, y_C, x_QP, nominal_P in zip(*(part.numpy() for part in parts), strict=True)
    ]


def _prediction(answers: Sequence[Answer], batch: Batch) -> Prediction:
    outputs, spreads = (
        torch.tensor(np.array(part)).double() for part in zip(*answers, strict=True)
    )
    rows = batch.y_context.shape[1]
    if batch.n_classes is not None:
        return ClassPrediction((outputs * rows + 1 / batch.n_classes).log())
    # Student's t is a mixture of Gaussians of many widths. Its tails lighten as the rows grow.
    widths_M, freedom = 2 ** (torch.arange(-4, 12) / 3), 1 + rows / 4
    log_weights_M = (-freedom * (widths_M.log() + 0.5 / widths_M**2)).log_softmax(0)
    scales_B1M = spreads.clamp(min=MIN_SPREAD)[:, None, None] * widths_M
    components = torch.broadcast_tensors(log_weights_M, outputs[..., None], scales_B1M)
    return Mixture(components[0], components[1], components[2], *context_centre_and_unit(batch))


def _fit(name: str, task: Question) -> Answer:
    nominal = np.flatnonzero(task.nominal_P).tolist()
    model = make_model(name, task.n_classes is not None, categorical_features=nominal)
    x_CP, y_C = task.x_CP, task.y_C
    if task.n_classes is not None:
        probabilities_QK = np.zeros((len(task.x_QP), task.n_classes))
        model.fit(x_CP, y_C)
        probabilities_QK[:, model.classes_] = model.predict_proba(task.x_QP)
        return probabilities_QK, 0.0
    errors = []
    for fold in range(min(FOLDS, len(y_C))):
        held_C = np.arange(len(y_C)) % FOLDS == fold
        errors.append(model.fit(x_CP[~held_C], y_C[~held_C]).predict(x_CP[held_C]) - y_C[held_C])
    return model.fit(x_CP, y_C).predict(task.x_QP), np.mean(np.concatenate(errors) ** 2) ** 0.5


def _mlps(tasks: Sequence[Question]) -> list[Answer]:
    """The `mlp` baseline, with the tasks of one class count and a similar width as one batch."""
    encoders = [DenseEncoder.fit(task.x_CP, task.nominal_P) for task in tasks]
    contexts = [encoder.transform(task.x_CP) for encoder, task in zip(encoders, tasks, strict=True)]
    alike = defaultdict(list)
    for index, (task, context) in enumerate(zip(tasks, contexts, strict=True)):
        alike[task.n_classes, context.shape[1] // 64].append(index)
    groups = [
        same[part] for same in alike.values() for part in gen_batches(len(same), MLPS_AT_ONCE)
    ]
    answers: dict[int, Answer] = {}
    for group in groups:
        n_classes = tasks[group[0]].n_classes
        y_BC = pad_sequence([torch.tensor(tasks[i].y_C) for i in group], batch_first=True)
        mlps = fit_task_mlps(
            _padded([contexts[i] for i in group]),
            y_BC if n_classes else y_BC.float(),
            n_classes,
            torch.tensor([len(tasks[i].y_C) for i in group]),
        )
        outputs = mlps.predict(_padded([encoders[i].transform(tasks[i].x_QP) for i in group]))
        for i, output, loss in zip(group, outputs, mlps.held_back_loss_B, strict=True):
            answers[i] = output[: len(tasks[i].x_QP)].numpy(), float(loss) ** 0.5
    return [answers[index] for index in range(len(tasks))]


def _padded(tables: Sequence[np.ndarray]) -> Tensor:
    width = max(table.shape[1] for table in tables)
    widened = [pad(torch.tensor(table).float(), (0, width - table.shape[1])) for table in tables]
    return pad_sequence(widened, batch_first=True)


def has_bayes_predictor(prior: PriorConfig) -> bool:
    """Whether every task is y = w.x + noise, with w ~ N(0, I / P) and one known Gaussian noise."""
    needed = {"link": "gaussian_linear", "noise": "gaussian", "target": "regression"}
    return (
        all(prior.drawn(axis) == {name} for axis, name in needed.items())
        and not (prior.drawn("columns") or prior.drawn("defect"))
        and prior.noise_scale[0] == prior.noise_scale[1] > 0
        and prior.missing[1] * prior.missing_chance == 0
    )


def bayes_prediction(batch: Batch, noise: float) -> Mixture:
    """The exact posterior predictive. On average over its prior, no model has a lower loss."""
    x_BCP, x_BQP = batch.x_context.double(), batch.x_query.double()
    columns = x_BCP.shape[-1]
    covariance_BPP = (x_BCP.mT @ x_BCP / noise**2 + columns * torch.eye(columns)).inverse()
    weights_BP1 = covariance_BPP @ x_BCP.mT @ batch.y_context.double()[..., None] / noise**2
    variances_BQ1 = (x_BQP @ covariance_BPP * x_BQP).sum(-1, keepdim=True) + noise**2
    loc_B1, scale_B1 = context_centre_and_unit(batch)
    means_BQ1 = (x_BQP @ weights_BP1 - loc_B1[..., None]) / scale_B1[..., None]
    scales_BQ1 = variances_BQ1.sqrt() / scale_B1[..., None]
    return Mixture(torch.zeros_like(means_BQ1), means_BQ1, scales_BQ1, loc_B1, scale_B1)
