"""A small TabPFN-style model, its synthetic prior, and scikit-learn estimators that use it.

The public names are imported on first use, so that `mtp --help` never waits for torch.
"""

from importlib import import_module
from typing import Any

_MODULE_OF = {
    "MiniTabPFNClassifier": "mini_tabpfn.estimators.pfn",
    "MiniTabPFNRegressor": "mini_tabpfn.estimators.pfn",
    "TabNetClassifier": "mini_tabpfn.tabnet.estimators",
    "TabNetRegressor": "mini_tabpfn.tabnet.estimators",
    "allow_imports": "mini_tabpfn.user_code",
    "load_preset": "mini_tabpfn.workbench",
    "load_run": "mini_tabpfn.workbench",
    "load": "mini_tabpfn.estimators.storage",
    "upgrade_pickle": "mini_tabpfn.estimators.storage",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)
