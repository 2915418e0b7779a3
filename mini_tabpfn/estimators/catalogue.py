"""The one list of models that every command compares with, and the settings that tuning tries.

Each takes raw tables through the same schema. The defaults are meant to be fair untuned.
"""

import itertools
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mini_tabpfn.errors import UserError

if TYPE_CHECKING:
    from mini_tabpfn.models.interface import InContextModel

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


def check_models(names: Iterable[str], allowed: Sequence[str] = CANDIDATES) -> None:
    for name in names:
        if name not in allowed:
            raise UserError(f"there is no model {name!r}; choose from {', '.join(allowed)}")


def make_model(
    name: str,
    classify: bool,
    *,
    seed: int = 0,
    categorical_features: Iterable[str | int] | None = None,
    checkpoint: "Path | str | InContextModel | None" = None,
    **settings: Any,
) -> Any:
    """An unfitted scikit-learn estimator. Only `mini_tabpfn` uses the checkpoint."""
    check_models([name])
    shared: dict[str, Any] = {"random_state": seed, "categorical_features": categorical_features}
    if name == "mini_tabpfn":
        from mini_tabpfn.estimators.pfn import MiniTabPFNClassifier, MiniTabPFNRegressor

        pretrained = MiniTabPFNClassifier if classify else MiniTabPFNRegressor
        return pretrained(checkpoint, **shared, **settings)
    if name == "tabnet":
        from mini_tabpfn.tabnet.estimators import TabNetClassifier, TabNetRegressor

        return (TabNetClassifier if classify else TabNetRegressor)(**shared, **settings)
    from mini_tabpfn.estimators.classical import ClassicalClassifier, ClassicalRegressor

    return (ClassicalClassifier if classify else ClassicalRegressor)(name, settings, **shared)


def trial_settings(name: str, tune: int, seed: int) -> list[dict[str, Any]]:
    """The defaults, then `tune` distinct random settings, or all if the model has fewer."""
    space = SPACES[name]
    grid = list(itertools.product(*space.values())) if space else []
    drawn = random.Random(seed).sample(grid, min(tune, len(grid)))
    return [{}] + [dict(zip(space, values, strict=True)) for values in drawn]
