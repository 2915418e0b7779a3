"""A TabNet of format 2, which had one width and no history of its active features.

To make it again, run this file with a package that writes that format.
"""

import json
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from sklearn.base import clone

import mini_tabpfn

FILE = Path(__file__).with_name("tabnet_format_2.skops")
X = np.random.RandomState(0).normal(size=(25, 3))
PREDICTED = [0.36564, 0.45283, 0.20399]


def test_it_predicts_as_before_and_can_be_saved_and_fitted_again(tmp_path):
    assert json.loads(ZipFile(FILE).read("header.json"))["format_version"] == 2
    model = mini_tabpfn.load(FILE)
    assert (model.width, model.attention_width, model.history_.active_share) == (3, None, [])
    model.save(tmp_path / "again.skops")
    for each in (model, mini_tabpfn.load(tmp_path / "again.skops"), clone(model).fit(X, X[:, 0])):
        np.testing.assert_allclose(each.predict(X[:3]), PREDICTED, atol=1e-3)


if __name__ == "__main__":
    model = mini_tabpfn.TabNetRegressor(n_estimators=2, width=3, n_steps=1, max_updates=10)
    model.fit(X, X[:, 0]).save(FILE)
    print(model.predict(X[:3]).round(5).tolist())
