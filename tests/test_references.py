"""The bundled model's predictions and a short run's loss curve equal stored references.

This notices an edited constant, or a refactoring that changes a number. After changing the numbers
on purpose, renew `references.json` and commit it with the reason:

    RENEW_REFERENCES=1 scripts/test tests/test_references.py
"""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import answers, features_and_target

from mini_tabpfn import MiniTabPFNClassifier, MiniTabPFNRegressor

REFERENCES = Path(__file__).with_name("references.json")
# Relative and absolute tolerances by training rows. Up to 256 rows the estimators compute in
# float64, beyond that in float32, and past 2,000 rows they solve it in blocks. Between
# instruction sets (AVX-512 and SSE4.2), float32 predictions differ by up to about 4e-4.
# In blocks, rounding can also move a row across a cut, which shifts a probability by up to 0.005.
TOLERANCES = {60: (1e-7, 1e-8), 300: (1e-3, 1e-4), 2100: (5e-3, 1e-2)}
LOSS_TOLERANCE = 3e-4, 3e-5
SHORT_RUN = [
    "model.width=32",  # Muon takes no thinner matrix
    "prior.features=[2,8]",
    "prior.context_rows=[24,64]",
    "prior.query_rows=[16,16]",
    "train.steps=8",
    "train.warmup_steps=2",
    "train.learning_rate=0.02",  # high, so that a change to the optimiser shows in a few steps
    "train.validate_every=2",
    "train.validation_tasks=8",
    "train.monitor_tasks=0",
]


def assert_equals_reference(name, values, tolerance):
    references = json.loads(REFERENCES.read_text())
    if os.environ.get("RENEW_REFERENCES") == "1":
        entries = sorted((references | {name: values}).items())
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries]
        REFERENCES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        pytest.skip("the reference was renewed")
    for key, expected in references[name].items():
        np.testing.assert_allclose(values[key], expected, *tolerance, err_msg=key)


@pytest.mark.parametrize("n_rows", TOLERANCES)
@pytest.mark.parametrize("target", ["sold", "grade", "price"])
def test_the_bundled_model_predicts_as_before(target, n_rows):
    kind = MiniTabPFNRegressor if target == "price" else MiniTabPFNClassifier
    values = answers(kind(device="cpu").fit(*features_and_target(n_rows, target)))
    if "predict_proba" in values:
        del values["predict"]  # labels, which follow from the probabilities
    assert_equals_reference(f"{target} from {n_rows} rows", values, TOLERANCES[n_rows])


@pytest.mark.parametrize("model", ["ridge", "plain"])
def test_a_short_run_has_the_same_loss_curve(mtp, model):
    folder = mtp("train", f"model={model}", "device=cpu", *SHORT_RUN).folder
    metrics = pd.read_csv(folder / "metrics.csv")
    losses = {name: metrics[name].dropna().tolist() for name in ("train_loss", "validation_loss")}
    assert_equals_reference(f"losses of {model}", losses, LOSS_TOLERANCE)
