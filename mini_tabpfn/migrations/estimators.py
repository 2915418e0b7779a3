"""Upgrades of the estimators that earlier versions stored, as saved models or as pickles.

Those of version 0.1.0 (format 1) name its classes by import path. Each such object is read as a
dict of its attributes, with its class name under "__kind__", and is then turned into a state of
format 2. An estimator passes every state of format 2 through `upgrade_format_2`.
"""

import io
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch
from zipfile import ZipFile

import joblib
import numpy as np
from joblib.numpy_pickle import NumpyUnpickler

from mini_tabpfn.migrations.checkpoints import upgrade_weights

State = dict[str, Any]

ESTIMATOR_KINDS = {
    "MiniTabPFNClassifier": "mini_tabpfn_classifier",
    "MiniTabPFNRegressor": "mini_tabpfn_regressor",
    "TabNetClassifier": "tabnet_classifier",
    "TabNetRegressor": "tabnet_regressor",
    "ClassicalClassifier": "classical_classifier",
    "ClassicalRegressor": "classical_regressor",
}
PART_KINDS = {
    "Schema": "schema",
    "Column": "column",
    "Scaler": "scaler",
    "DenseEncoder": "dense_encoder",
    "TreeEncoder": "tree_encoder",
    "SingleTaskMLP": "mlp",
    "TabNetInputs": "tabnet_inputs",
    "TabNet": "tabnet_network",
    "History": "tabnet_history",
}
RENAMED = {
    "spread": "mad",
    "deviation": "std",
    "gapped": "has_missing",
    "slots": "embedding_rows",
    "class_shares_": "class_prior_",
}


def upgrade_saved_model(
    file: Path, read_skops: Callable[[bytes], Any], load_network: Callable[[Path], Any]
) -> tuple[str, State]:
    """Return the kind and the state of the estimator in a saved model of format 1.

    Parameters
    ----------
    file : Path
        The `model.skops` of a compare run.
    read_skops : callable
        Builds the objects in a skops archive, and refuses types that are not trusted.
    load_network : callable
        Reads a checkpoint. Format 1 left the pretrained network in a file of its own.
    """
    with ZipFile(file) as old, ZipFile(buffer := io.BytesIO(), "w") as new:
        tree = json.loads(old.read("schema.json"), object_hook=_object_node_as_dict)
        for name in old.namelist():
            new.writestr(name, json.dumps(tree) if name == "schema.json" else old.read(name))
    stored = read_skops(buffer.getvalue())
    kind = ESTIMATOR_KINDS[stored["estimator"].pop("__kind__")]
    state = _upgrade_state(stored["estimator"])
    if stored["context"] is not None:
        checkpoint = file.with_name("model.pt")
        state |= {
            "checkpoint": checkpoint,
            "network": load_network(checkpoint),
            "x_train_": stored["context"][0],
            "y_train_": stored["context"][1],
            "n_estimators_": state["n_estimators"],
            "seed_": state["random_state"],
        }
    return kind, state


def upgrade_format_2(family: str, state: State) -> State:
    """Return a state of format 3, where TabNet has two widths and records its active features."""
    if family != "tabnet":
        return state
    state = state | {"attention_width": None}
    if "history_" in state:
        state["history_"] = state["history_"] | {"active_share": []}
    return state


def members_in_format_1(n_rows: int, n_columns: int) -> int:
    """Return the size of the ensemble that `n_estimators="auto"` gave in version 0.1.0."""
    cells = n_rows * max(n_columns, 20)
    return 4 if cells <= 6_000 else 2 if cells <= 12_000 else 1


def _object_node_as_dict(node: State) -> State:
    """Rewrite skops's description of one of our objects into that of a dict of its attributes."""
    if node.get("__loader__") != "ObjectNode" or not node["__module__"].startswith("mini_tabpfn."):
        return node
    attributes = node["content"]
    attributes["content"]["__kind__"] = {
        "__class__": "str",
        "__module__": "builtins",
        "__loader__": "JsonNode",
        "content": json.dumps(node["__class__"]),
    }
    key_types = attributes["key_types"]["content"]
    key_types.append(key_types[0])  # every key is a str
    return attributes


class _StandIn:
    """Receives the attributes of a pickled object whose class has moved or is gone."""


def upgrade_pickle(file: Path, estimator_class: Callable[[str], type]) -> Any:
    """Unpickle a file, with today's estimators in place of the old ones, wherever they are nested.

    Parameters
    ----------
    file : Path
        Written by `pickle.dump` or `joblib.dump`.
    estimator_class : callable
        Gives today's class for a kind of estimator.
    """
    find_real_class = NumpyUnpickler.find_class

    def become_estimator(self: Any, state: State) -> None:
        self.__class__ = estimator_class(ESTIMATOR_KINDS[type(self).__name__])
        self.__setstate__(state if "format_version" in state else _upgrade_pickled(state))

    def find_class(unpickler: Any, module: str, name: str) -> Any:
        if not module.startswith("mini_tabpfn."):
            return find_real_class(unpickler, module, name)
        methods = {"__setstate__": become_estimator} if name in ESTIMATOR_KINDS else {}
        return type(name, (_StandIn,), methods)

    # joblib.load reads plain and compressed pickles too, but it takes no unpickler of ours.
    with patch.object(NumpyUnpickler, "find_class", find_class):
        return joblib.load(file)


def _upgrade_pickled(old: State) -> State:
    ensemble = old.pop("ensemble_", None)
    if isinstance(old.get("checkpoint"), _StandIn):
        old["checkpoint"] = _network_data(old["checkpoint"])
    state = _upgrade_state(old)
    if ensemble is None:
        return state
    columns = state["schema_"]["columns"]
    x = np.full((len(ensemble.y_N), len(columns)), np.nan)
    if ensemble.members:
        # Columns that boosting added come last. Those that a wide table dropped were not stored.
        x[:, ensemble.columns] = ensemble.x_NP[:, : len(ensemble.columns)]
        for j in np.setdiff1d(range(len(columns)), ensemble.columns):
            columns[j].update(kind="unused", levels=(), measure=None)
    y = ensemble.y_N if ensemble.n_classes else ensemble.y_N * ensemble.unit + ensemble.centre
    if not isinstance(seed := state["random_state"], int | np.integer):
        seed = 0
        warnings.warn(
            "the pickle does not hold the seed of its fit, as random_state was no integer; "
            "seed 0 is used, so predictions may differ as they do between two fits",
            stacklevel=1,
        )
    return state | {
        "network": _network_data(ensemble.network),
        "x_train_": x,
        "y_train_": y,
        "n_estimators_": len(ensemble.members) or 1,
        "seed_": int(seed),
    }


def _network_data(network: Any) -> State:
    def weights_of(module: Any, prefix: str) -> State:
        weights = {
            prefix + name: tensor.detach().cpu().numpy()
            for name, tensor in (module._parameters | module._buffers).items()
            if tensor is not None and name not in module._non_persistent_buffers_set
        }
        for name, child in module._modules.items():
            weights |= {} if child is None else weights_of(child, f"{prefix}{name}.")
        return weights

    return {"config": vars(network.config), "weights": upgrade_weights(weights_of(network, ""))}


def _upgrade_state(old: State) -> State:
    state = {RENAMED.get(name, name): _upgrade_part(value) for name, value in old.items()}
    if "centre_" in state:
        loc, scale = state.pop("centre_"), state.pop("unit_")
        state["target_scaler_"] = {"__kind__": "target_scaler", "loc": loc, "scale": scale}
    return state | {"format_version": 2}


def _upgrade_part(value: Any) -> Any:
    if isinstance(value, _StandIn):
        value = {"__kind__": type(value).__name__, **vars(value)}
    if type(value) is tuple:
        return tuple(map(_upgrade_part, value))
    if not (isinstance(value, dict) and "__kind__" in value):
        return value
    public = {name: part for name, part in value.items() if not name.startswith("_")}
    attributes = {RENAMED.get(name, name): _upgrade_part(part) for name, part in public.items()}
    if value["__kind__"] == "Column":
        attributes |= _column_reading(attributes["kind"])
    return {"__kind__": PART_KINDS[value["__kind__"]], **attributes}


def _column_reading(kind: str) -> State:
    """Keep how 0.1.0 read cells: 45% was 45, 01 was the level 1, and a date was one feature."""
    measure = {"__kind__": "measure", "kind": kind, "notation": "", "unit": "", "percent": 1.0}
    return {
        "identifier": False,
        "measure": measure if kind in ("number", "date") else None,
        "calendar": (),
        "zone": "",
        "text": None,
        "by_value": True,
    }
