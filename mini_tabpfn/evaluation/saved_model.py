"""The model that `mtp compare` chose, stored so that loading it runs no code from the file.

skops stores objects as data, and builds only the types that are listed here. The pretrained model
is stored as its training rows, beside the checkpoint that the run folder already holds.
"""

import copy
import json
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import skops.io
from skops.io.exceptions import UntrustedTypesFoundException

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.options import ReadOptions
from mini_tabpfn.tables.reading import Labelled

FORMAT_VERSION = 1
MODEL_FILE = "checkpoints/model.skops"
CARD_FILE = "model.json"
NETWORK_FILE = "checkpoints/model.pt"
_TRUSTED_BY_MODULE = {
    "mini_tabpfn.estimators.classical": "ClassicalClassifier ClassicalRegressor SingleTaskMLP",
    "mini_tabpfn.estimators.pfn": "MiniTabPFNClassifier MiniTabPFNRegressor",
    "mini_tabpfn.estimators.scaling": "DenseEncoder Scaler TreeEncoder",
    "mini_tabpfn.tabnet.estimators": "TabNetClassifier TabNetRegressor",
    "mini_tabpfn.tabnet.inputs": "TabNetInputs",
    "mini_tabpfn.tabnet.fitting": "History",
    "mini_tabpfn.tabnet.network": "TabNet",
    "mini_tabpfn.tables.schema": "Column Schema",
    "sklearn.tree._tree": "Tree",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    # Boosting keeps a partial of check_array. What a partial wraps must be on this list too.
    "functools": "partial",
    "sklearn.utils.validation": "check_array",
}
TRUSTED = [
    f"{module}.{name}" for module, names in _TRUSTED_BY_MODULE.items() for name in names.split()
]


@dataclass(frozen=True)
class SavedModel:
    estimator: Any
    name: str
    target: str
    kind: str
    notation: ReadOptions  # of the training file, which a short file of new rows may not show


def save_model(folder: Path, name: str, estimator: Any, train: Labelled, **facts: Any) -> None:
    """Write the model, and a card with its schema and the `facts`, such as hashes and scores."""
    context = None
    if name == "mini_tabpfn":
        classes = {label: code for code, label in enumerate(getattr(estimator, "classes_", []))}
        y = train.y.map(classes) if train.classify else train.y
        context = [estimator.schema_.encode(train.x), y.to_numpy(), len(classes) or None]
        estimator = copy.copy(estimator).set_params(checkpoint=None)
        del estimator.ensemble_
    (folder / MODEL_FILE).parent.mkdir(exist_ok=True)
    stored = {"estimator": estimator, "context": context}
    skops.io.dump(stored, folder / MODEL_FILE, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
    card = {
        "format_version": FORMAT_VERSION,
        "model": name,
        "target": train.y.name,
        "kind": train.kind,
        **facts,
        "notation": {key: getattr(train.notation, key) for key in ("decimal", "dates", "gaps")},
        "schema": asdict(estimator.schema_),
    }
    (folder / CARD_FILE).write_text(json.dumps(card, indent=2) + "\n")


def load_model(folder: Path) -> SavedModel:
    again = "run `mtp compare` again"
    try:
        card = json.loads((folder / CARD_FILE).read_bytes())
        if card["format_version"] != FORMAT_VERSION:
            raise ValueError(f"format {card['format_version']}, where {FORMAT_VERSION} is known")
        stored = skops.io.load(folder / MODEL_FILE, trusted=TRUSTED)
        estimator, context = stored["estimator"], stored["context"]
        notation = ReadOptions(**card["notation"])
        model = SavedModel(estimator, card["model"], card["target"], card["kind"], notation)
    except UntrustedTypesFoundException:
        raise UserError(
            f"{folder / MODEL_FILE} holds code, so it was not loaded; {again}"
        ) from None
    except Exception as error:  # a damaged archive can fail in any way
        raise UserError(f"{folder} has no readable saved model ({error}); {again}") from None
    if context is not None:
        estimator.set_params(checkpoint=folder / NETWORK_FILE)._fit_ensemble(*context)
    return model
