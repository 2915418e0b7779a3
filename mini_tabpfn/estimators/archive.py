"""The saved-model format: an estimator's state as plain data, and the one file that holds it.

The file is a skops archive with one more member, `header.json`, which gives the format's version
and the kind of estimator. Our own objects are stored as dicts of their attributes, with a stable
name under "__kind__" and never an import path. Renaming such an attribute changes the format.

skops imports all of scikit-learn, which would slow the start of every `mtp predict`. So it is
imported only where a file is read or written.
"""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.writing import replacing

FORMAT_VERSION = 3
HEADER = "header.json"
_LINKS = "Interval", "IdentityLink", "LogitLink", "MultinomialLogit"
_LOSSES = "HalfSquaredError", "HalfBinomialLoss", "HalfMultinomialLoss"
_LOSS_PREFIXES = "sklearn._loss.loss.", "sklearn._loss._loss.Cy", "_loss.Cy"
# What a file may hold besides the arrays, containers and estimators that skops trusts by itself.
TRUSTED = [
    "sklearn.tree._tree.Tree",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    # Boosting keeps a partial of check_array. What a partial wraps must be on this list too.
    "functools.partial",
    "sklearn.utils.validation.check_array",
    "sklearn.compose._column_transformer._RemainderColsList",  # a list, in scikit-learn 1.6
    # Boosting's bins and losses, which only later versions of skops trust. They compute numbers.
    "sklearn.ensemble._hist_gradient_boosting.binning._BinMapper",
    *(f"sklearn._loss.link.{name}" for name in _LINKS),
    *(f"{prefix}{name}" for name in _LOSSES for prefix in _LOSS_PREFIXES),
]

State = dict[str, Any]


def to_data(value: Any, parts: Mapping[str, type]) -> Any:
    """Replace each object of one of the classes in `parts` by a dict of its public attributes."""
    if type(value) is tuple:
        return tuple(to_data(item, parts) for item in value)
    for kind, cls in parts.items():
        if type(value) is cls:
            state: Any = value.__getstate__()
            public = [(name, part) for name, part in state.items() if not name.startswith("_")]
            return {"__kind__": kind} | {name: to_data(part, parts) for name, part in public}
    return value


def from_data(data: Any, parts: Mapping[str, type]) -> Any:
    """Undo `to_data`. Only the classes in `parts` can be built."""
    if type(data) is tuple:
        return tuple(from_data(item, parts) for item in data)
    if not (isinstance(data, dict) and "__kind__" in data):
        return data
    value: Any = object.__new__(parts[data["__kind__"]])
    state = {name: from_data(part, parts) for name, part in data.items() if name != "__kind__"}
    getattr(value, "__setstate__", vars(value).update)(state)
    return value


def check_version(version: int) -> None:
    """Refuse a saved model that a later version of the package wrote."""
    if version > FORMAT_VERSION:
        raise UserError(f"it has format {version}, which needs a newer version of mini-tabpfn")


def write_archive(path: Path, kind: str, state: State) -> None:
    """Write a state that `read_skops` will accept. A failure leaves an existing file as it was."""
    import skops.io

    try:
        data = skops.io.dumps(state, compression=ZIP_DEFLATED, compresslevel=1)
        if untrusted := set(skops.io.get_untrusted_types(data=data)) - set(TRUSTED):
            raise TypeError(min(untrusted))
    except (TypeError, RuntimeError) as error:
        raise UserError(
            f"the estimator holds more than plain data ({error}), such as labels or a network of "
            "your own class; pickle it instead"
        ) from error
    with ZipFile(buffer := io.BytesIO(data), "a") as archive:
        archive.writestr(HEADER, json.dumps({"format_version": FORMAT_VERSION, "kind": kind}))
    try:
        with replacing(path) as draft:
            draft.write_bytes(buffer.getbuffer())
    except OSError as error:
        raise UserError(f"cannot write {path} ({error.strerror}); give another path") from error


def read_skops(data: bytes) -> Any:
    """Build the objects in a skops archive, once all their types are known to be trusted."""
    import skops.io

    try:
        return skops.io.loads(data, trusted=TRUSTED)
    except skops.io.exceptions.UntrustedTypesFoundException as error:
        raise UserError("it holds code, so none of it was loaded") from error
