"""Open stored estimators: `load` for saved models, and `upgrade_pickle` for old pickles."""

import json
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.archive import HEADER, State, check_version, read_skops
from mini_tabpfn.estimators.catalogue import estimator_class, restore_model
from mini_tabpfn.migrations import estimators as migrations
from mini_tabpfn.training.checkpoint import load_network

MODEL_FILE = "checkpoints/model.skops"  # inside the folder of a compare run


def load(path: str | Path) -> Any:
    """Load a fitted estimator, without running any code from the file.

    Parameters
    ----------
    path : str or Path
        A file that an estimator's `save` wrote, or the folder of an `mtp compare` run.

    Returns
    -------
    estimator
        The estimator, ready to predict. A MiniTabPFN one has read its training rows again, which
        takes as long as its `fit` did.

    Raises
    ------
    UserError
        If the file is missing or damaged, holds code, or comes from a newer version.
    """
    path = Path(path).expanduser()
    file = path / MODEL_FILE if path.is_dir() else path
    try:
        return restore_model(*_read(file))
    except Exception as error:  # a damaged archive can fail in any way
        cause = error.strerror if isinstance(error, OSError) else error
        if not isinstance(error, UserError | OSError):
            cause = f"it is damaged, or is not a saved model ({error})"
        raise UserError(
            f"cannot load {file}: {cause}; give a file that `save` or `mtp compare` wrote"
        ) from error


def _read(file: Path) -> tuple[str, State]:
    with ZipFile(file) as archive:
        if HEADER not in archive.namelist():
            return migrations.upgrade_saved_model(file, read_skops, load_network)
        header = json.loads(archive.read(HEADER))
    check_version(header["format_version"])
    return header["kind"], read_skops(file.read_bytes())


def upgrade_pickle(path: str | Path) -> Any:
    """Open a pickle that version 0.1.0 wrote. The file is left as it is.

    Like any unpickling, this runs code from the file, so use it only on files that you trust.

    Parameters
    ----------
    path : str or Path
        A file that `pickle.dump` or `joblib.dump` wrote. It may hold an estimator, or an object
        with estimators inside, such as a `Pipeline`.

    Returns
    -------
    object
        What was pickled, with today's estimators in it. Store it again with `save` or pickle.
    """
    try:
        return migrations.upgrade_pickle(Path(path).expanduser(), estimator_class)
    except Exception as error:  # as can a damaged pickle
        raise UserError(
            f"cannot upgrade {path} ({error!r}); give a file that pickle.dump or joblib.dump wrote"
        ) from error
