"""The model that `mtp compare` chose: the saved estimator, and a card that describes it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.archive import FORMAT_VERSION, check_version
from mini_tabpfn.estimators.storage import MODEL_FILE, load
from mini_tabpfn.run_folders.folder import check_recorded_hash
from mini_tabpfn.tables.options import ReadOptions
from mini_tabpfn.tables.reading import Labelled

CARD_FILE = "model.json"


@dataclass(frozen=True)
class SavedModel:
    """A fitted estimator, and what `mtp predict` must know to use it.

    Attributes
    ----------
    estimator : estimator
        The chosen model, ready to predict.
    name : str
        Its name among the candidates, such as "linear".
    target : str
        The column that it predicts.
    kind : str
        "classification" or "regression".
    notation : ReadOptions
        How the training file wrote decimals, dates and missing cells. A short file of new rows may
        not show that.
    """

    estimator: Any
    name: str
    target: str
    kind: str
    notation: ReadOptions


def save_model(folder: Path, name: str, estimator: Any, train: Labelled, **entries: Any) -> None:
    """Write the estimator and its card into the folder of a compare run.

    Parameters
    ----------
    folder : Path
        The run folder.
    name : str
        The estimator's name among the candidates.
    estimator : estimator
        The fitted model.
    train : Labelled
        Its training table, which gives the target and the notation.
    **entries
        More entries for the card, such as scores and the hashes of the data.
    """
    (folder / MODEL_FILE).parent.mkdir(exist_ok=True)
    estimator.save(folder / MODEL_FILE)
    card = {
        "format_version": FORMAT_VERSION,
        "model": name,
        "target": train.y.name,
        "kind": train.kind,
        **entries,
        "notation": {key: getattr(train.notation, key) for key in ("decimal", "dates", "gaps")},
        "schema": asdict(estimator.schema_),
    }
    (folder / CARD_FILE).write_text(json.dumps(card, indent=2) + "\n")


def load_model(folder: str | Path) -> SavedModel:
    """Load the model that `mtp compare` chose, without running any code from its files.

    Parameters
    ----------
    folder : str or Path
        The folder of a compare run.

    Returns
    -------
    SavedModel
        The estimator, with its name, target, kind of task and notation.
    """
    try:
        card = json.loads(Path(folder, CARD_FILE).read_bytes())
        check_version(card["format_version"])
        fields = card["model"], card["target"], card["kind"], ReadOptions(**card["notation"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{folder} has no readable saved model ({error}); run `mtp compare` again"
        ) from None
    check_recorded_hash(Path(folder, MODEL_FILE))
    return SavedModel(load(folder), *fields)
