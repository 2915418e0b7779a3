"""`save`, `load` and pickle. tests/released/ covers the files that version 0.1.0 stored."""

import json
import os
import pickle
import pickletools
import tarfile
from fractions import Fraction
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
import skops.io
from made_up import answers, features_and_target
from networks import network_of
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from mini_tabpfn import MiniTabPFNRegressor, TabNetClassifier, load, upgrade_pickle
from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.archive import FORMAT_VERSION
from mini_tabpfn.estimators.catalogue import CANDIDATES, make_model
from mini_tabpfn.models.ridge.network import RidgeNetwork

QUICK = {
    "tabnet": {"max_updates": 2, "n_estimators": 2},
    "random_forest": {"n_estimators": 3},
    "gradient_boosting": {"max_iter": 3},
    "mlp": {"width": 4, "learning_rate": 0.1},
    "mini_tabpfn": {"n_estimators": 2},
}
X, PRICE = features_and_target(40, "price")
_, GRADE = features_and_target(40, "grade")


def fitted(name, classify=False):
    return make_model(name, classify, **QUICK.get(name, {})).fit(X, GRADE if classify else PRICE)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.skops"


@pytest.mark.parametrize("classify", [True, False])
@pytest.mark.parametrize("name", CANDIDATES)
def test_a_stored_estimator_is_the_same_and_names_no_inner_class(name, classify, file):
    model = fitted(name, classify)
    model.save(file)
    pickled = pickle.dumps(model)
    for copy in (load(str(file)), pickle.loads(pickled)):
        assert type(copy) is type(model)
        assert copy.get_params() == model.get_params()
        assert answers(copy) == answers(model)
    assert list(file.parent.iterdir()) == [file]
    assert b"mini_tabpfn." not in ZipFile(file).read("schema.json")
    words = {str(word) for _, word, _ in pickletools.genops(pickled)}
    assert {word for word in words if "mini_tabpfn." in word} == {type(model).__module__}


def test_the_stored_attributes_are_those_of_format_3():
    """If this fails, raise FORMAT_VERSION and add a migration."""
    found = {}

    def collect(kind, data):
        found[kind] = " ".join(sorted(set(data) - {"__kind__"}))
        for value in data.values():
            for part in value if isinstance(value, tuple) else [value]:
                if isinstance(part, dict) and "__kind__" in part:
                    collect(part["__kind__"], part)

    for name in ("mini_tabpfn", "tabnet", "mlp", "random_forest"):
        model = fitted(name)
        shared = ["schema_", "n_features_in_", "feature_names_in_", "format_version"]
        state = model.__getstate__()
        collect("schema", state["schema_"])
        collect(
            model._family,
            {key: state[key] for key in state.keys() - [*model.get_params(), *shared]},
        )
    assert found == {
        "schema": "columns",
        "column": "by_value calendar high identifier kind levels low measure name text zone",
        "measure": "kind notation percent unit",
        "mini_tabpfn": "_choices _context _kept n_estimators_ network seed_ x_train_ y_train_",
        "choices": "copy_probability floor log_scale temperature zero_inflated",
        "classical": "encoder_ model_ target_scaler_",
        "tabnet": "feature_importances_ history_ inputs_ network_ target_scaler_",
        "scaler": "mad mean median quantiles std tails",
        "target_scaler": "loc scale",
        "dense_encoder": "has_missing level_codes level_columns numeric scaler",
        "tree_encoder": "last_codes nominal scaler",
        "mlp": "classify layers n_classes seed settings",
        "tabnet_inputs": "embedding_rows has_missing membership n_codes nominal numeric scaler",
        "tabnet_network": "config layout weights",
        "tabnet_history": (
            "active_share kept_update pretrain_loss skipped_updates train_loss updates "
            "validation_loss"
        ),
    }


@pytest.mark.parametrize("random_state", [None, np.random.RandomState(1)])
def test_a_file_keeps_the_seed_and_the_members_that_the_fit_used(random_state, file):
    x = np.random.default_rng(0).normal(size=(30, 20))  # so wide that members drop columns
    model = MiniTabPFNRegressor(n_estimators=4, random_state=random_state).fit(x, x.sum(1))
    model.set_params(n_estimators=1).save(file)
    np.testing.assert_array_equal(load(file).predict(x + 1), model.predict(x + 1))


def test_a_file_needs_no_checkpoint(trained_run, file):
    checkpoint = file.with_name("network.pt")
    checkpoint.write_bytes((trained_run / "checkpoints/best.pt").read_bytes())
    for source in (checkpoint, network_of("ridge")):
        model = MiniTabPFNRegressor(source, n_estimators=1).fit(X, PRICE)
        model.save(file)
        checkpoint.unlink(missing_ok=True)
        assert answers(load(file)) == answers(model)


def test_arguments_keep_their_meaning(file):
    weights, codes = {False: 1.0, True: 5.0}, pd.Index(["rooms"])
    model = TabNetClassifier(**QUICK["tabnet"], class_weight=weights, categorical_features=codes)
    model.fit(X, GRADE == "high").save(file)
    assert answers(clone(load(file)).fit(X, GRADE == "high")) == answers(model)


class OwnNetwork(RidgeNetwork):
    pass


def test_what_is_not_plain_data_can_be_pickled_but_leaves_a_saved_file_alone(file):
    file.write_text("earlier")
    labels = [Fraction(n % 2, 3) for n in range(len(X))]
    own = MiniTabPFNRegressor(OwnNetwork(network_of("ridge").config), n_estimators=1)
    for model in (make_model("linear", True).fit(X, labels), own.fit(X, PRICE)):
        with pytest.raises(UserError, match="plain data"):
            model.save(file)
        assert answers(pickle.loads(pickle.dumps(model))) == answers(model)
    assert file.read_text() == "earlier"


def test_saving_needs_a_fit_and_a_place(file):
    with pytest.raises(NotFittedError):
        MiniTabPFNRegressor().save(file)
    file.mkdir()
    for path in (file, file / "missing" / "model"):
        with pytest.raises(UserError, match="cannot write"):
            fitted("mean").save(path)
    assert list(file.parent.rglob("*")) == [file]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("missing", "No such file"),
        ("cut", "damaged"),
        ("flipped", "damaged"),
        ("pickle", "not a saved model"),
        ("newer", "newer version"),
        ("code", "holds code"),
    ],
)
def test_a_bad_file_is_refused_and_runs_nothing(fault, cause, file):
    model, marker = fitted("linear"), file.with_name("marker")
    model.save(file)
    data = file.read_bytes()
    if fault == "missing":
        file.unlink()
    elif fault in ("newer", "code"):
        skops.io.dump(model.__getstate__() | {"model_": partial(os.mkdir, str(marker))}, file)
        header = {
            "format_version": FORMAT_VERSION + (fault == "newer"),
            "kind": "classical_regressor",
        }
        with ZipFile(file, "a") as archive:
            archive.writestr("header.json", json.dumps(header))
    else:
        flipped = data[:90] + bytes([data[90] ^ 1]) + data[91:]
        file.write_bytes({"cut": data[:-40], "flipped": flipped}.get(fault, pickle.dumps(model)))
    with pytest.raises(UserError, match=cause):
        load(file)
    assert not marker.exists()


def test_upgrade_pickle_takes_todays_pickles_and_refuses_other_files(file):
    model = fitted("tabnet")
    file.write_bytes(pickle.dumps(model))
    assert answers(upgrade_pickle(file)) == answers(model)
    model.save(file)
    with pytest.raises(UserError, match="cannot upgrade"):
        upgrade_pickle(file)


def released_pickle(name):
    with tarfile.open(Path(__file__).parents[1] / "released/fixtures/pickles.tar.xz") as archive:
        return archive.extractfile(f"pickles/{name}.pkl").read()


def test_an_old_pickle_names_the_upgrade_step():
    with pytest.raises(UserError, match="upgrade_pickle"):
        pickle.loads(released_pickle("regressor"))
