"""A pickle of version 0.1.0 that is unlike those in tests/released/ in every way.

joblib compressed it, the estimator sits in a Pipeline, its `checkpoint` is a network, and it kept
only some columns of its table. To make it again, run this file with that version's package.
"""

from pathlib import Path

import joblib
import numpy as np
from sklearn.pipeline import make_pipeline

import mini_tabpfn

FILE = Path(__file__).with_name("pipeline.joblib")
X = np.random.RandomState(0).normal(size=(25, 5))


def test_it_predicts_as_before():
    pipeline, expected = mini_tabpfn.upgrade_pickle(FILE)
    assert pipeline[-1].schema_.used.sum() == 3
    np.testing.assert_allclose(pipeline.predict(X[20:]), expected, atol=1e-6)
    assert np.isfinite(pipeline.fit(X, X[:, 0]).predict(X)).all()


if __name__ == "__main__":
    from mini_tabpfn.models.network import Network

    from mini_tabpfn.estimators import ensemble
    from mini_tabpfn.models.config import ModelConfig

    ensemble.WHOLE_COLUMNS = 3
    network = Network(ModelConfig(width=8, layers=["ridge"])).double()
    model = make_pipeline(mini_tabpfn.MiniTabPFNRegressor(network)).fit(X[:20], X[:20, 1:3].sum(1))
    joblib.dump((model, model.predict(X[20:])), FILE, compress=9)
