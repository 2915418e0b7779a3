"""The one list of models that every command compares with, and the settings that tuning tries.

All models take raw tables through the same schema, and their defaults are meant to be fair without
tuning. The command line reads this list to check its keys, so it names the estimators' classes as
text, and importing it loads neither torch nor scikit-learn.
"""

import itertools
import pkgutil
import random
from collections.abc import Iterable, Sequence
from typing import Any

from mini_tabpfn.errors import UserError

# From the simplest model up, which is also how `compare` breaks ties.
SPACES: dict[str, dict[str, list[Any]]] = {
    "mean": {},
    "linear": {"penalty": [10 ** (power / 4) for power in range(-12, 13)]},
    "mlp": {
        "width": [32, 64, 128],
        "learning_rate": [0.001, 0.003, 0.01, 0.03],
        "weight_decay": [0.01, 0.1, 0.3, 1.0],
    },
    "random_forest": {
        "max_features": ["sqrt", 0.33, 0.6, 1.0],
        "min_samples_leaf": [1, 2, 4, 8, 16],
        "n_estimators": [100, 300],
    },
    "gradient_boosting": {
        "learning_rate": [0.03, 0.06, 0.1],
        "max_iter": [100, 300],
        "max_leaf_nodes": [4, 8, 16, 31],
        "min_samples_leaf": [2, 5, 20],
        "max_features": [0.3, 0.6, 1.0],
    },
    "tabnet": {
        "width": [8, 16, 32],
        "n_steps": [2, 3, 4],
        "mask": ["entmax", "sparsemax"],
        "sparsity": [0.0, 0.001, 0.01],
        "learning_rate": [0.01, 0.02, 0.04],
    },
    "mini_tabpfn": {"n_estimators": [1, 2, 4, 8, 16]},
}
CANDIDATES = tuple(SPACES)
BASELINES = CANDIDATES[:-1]
AVERAGE = "average"  # of the best candidates. Only `compare` has it, as it needs validation rows.
CHOICES = (*CANDIDATES, AVERAGE)
# Saved models store the kind on the left, so a class may move but its kind may not change.
CLASSES = {
    "mini_tabpfn_classifier": "mini_tabpfn.estimators.pfn:MiniTabPFNClassifier",
    "mini_tabpfn_regressor": "mini_tabpfn.estimators.pfn:MiniTabPFNRegressor",
    "tabnet_classifier": "mini_tabpfn.tabnet.estimators:TabNetClassifier",
    "tabnet_regressor": "mini_tabpfn.tabnet.estimators:TabNetRegressor",
    "classical_classifier": "mini_tabpfn.estimators.classical:ClassicalClassifier",
    "classical_regressor": "mini_tabpfn.estimators.classical:ClassicalRegressor",
    "average_classifier": "mini_tabpfn.estimators.average:AverageClassifier",
    "average_regressor": "mini_tabpfn.estimators.average:AverageRegressor",
}


def estimator_class(kind: str) -> Any:
    """Import and return the class for one of the kinds in `CLASSES`."""
    return pkgutil.resolve_name(CLASSES[kind])


def restore_model(kind: str, state: dict[str, Any]) -> Any:
    """Return the estimator of one of the kinds in `CLASSES` that has a stored state."""
    estimator = estimator_class(kind)()
    estimator.__setstate__(state)
    return estimator


def check_models(names: Iterable[str], allowed: Sequence[str] = CANDIDATES) -> None:
    """Raise a `UserError` for the first name that is not among the `allowed` models."""
    for name in names:
        if name not in allowed:
            raise UserError(f"there is no model {name!r}; choose from {', '.join(allowed)}")


def make_model(
    name: str,
    classify: bool,
    *,
    seed: int = 0,
    categorical_features: Iterable[str | int] | None = None,
    checkpoint: Any = None,
    **settings: Any,
) -> Any:
    """Return an unfitted scikit-learn estimator.

    Parameters
    ----------
    name : str
        One of `CANDIDATES`.
    classify : bool
        True for a classifier, and False for a regressor.
    seed : int, default=0
        The estimator's `random_state`.
    categorical_features : list of str or int, optional
        The names or positions of columns whose numbers are category codes.
    checkpoint : str, Path or InContextModel, optional
        The pretrained network. Only `mini_tabpfn` uses it.
    **settings
        Overrides of the model's defaults, such as those in `SPACES`.
    """
    check_models([name])
    shared = {"random_state": seed, "categorical_features": categorical_features}
    task = "classifier" if classify else "regressor"
    if name == "mini_tabpfn":
        return estimator_class(f"mini_tabpfn_{task}")(checkpoint, **shared, **settings)
    if name == "tabnet":
        return estimator_class(f"tabnet_{task}")(**shared, **settings)
    return estimator_class(f"classical_{task}")(name, settings, **shared)


def trial_settings(name: str, tune: int, seed: int) -> list[dict[str, Any]]:
    """Return the defaults, then `tune` distinct random settings, or all if there are fewer."""
    space = SPACES[name]
    grid = list(itertools.product(*space.values())) if space else []
    drawn = random.Random(seed).sample(grid, min(tune, len(grid)))
    return [{}] + [dict(zip(space, values, strict=True)) for values in drawn]
