"""The average of several models as an estimator of its own."""

import pickle
import shutil
from zipfile import ZipFile

import numpy as np
import pytest
from made_up import answers, features_and_target
from sklearn.exceptions import NotFittedError

from mini_tabpfn import load
from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.average import AverageClassifier, AverageRegressor

MEMBERS = {"mini_tabpfn": {"n_estimators": 1}, "tabnet": {"max_updates": 2}, "linear": {}}


@pytest.mark.parametrize(
    ("average", "target"), [(AverageClassifier, "grade"), (AverageRegressor, "price")]
)
def test_one_file_holds_members_of_every_family(average, target, trained_run, tmp_path):
    checkpoint, file = tmp_path / "network.pt", tmp_path / "model.skops"
    shutil.copy(trained_run / "checkpoints/best.pt", checkpoint)
    model = average(MEMBERS, ["rooms"], checkpoint).fit(*features_and_target(40, target))
    model.save(file)
    checkpoint.unlink()
    assert b"mini_tabpfn." not in ZipFile(file).read("schema.json")
    for copy in (load(file), pickle.loads(pickle.dumps(model))):
        assert (type(copy), copy.members) == (average, MEMBERS)
        assert answers(copy) == answers(model)
        assert copy.columns_.kind["rooms"] == "nominal"


def test_it_needs_members_and_a_fit():
    x = np.arange(20.0).reshape(10, 2)
    with pytest.raises(UserError, match="members is empty"):
        AverageRegressor().fit(x, x[:, 0])
    with pytest.raises(NotFittedError):
        AverageClassifier(MEMBERS).predict(x)
