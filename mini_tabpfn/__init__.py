"""A small TabPFN-style model, its synthetic prior, and scikit-learn estimators that use it.

The estimators load on first use, so that `mtp --help` never waits for torch.
"""

from importlib import import_module

_MODULE_OF = {
    "MiniTabPFNClassifier": "mini_tabpfn.estimators.pfn",
    "MiniTabPFNRegressor": "mini_tabpfn.estimators.pfn",
    "TabNetClassifier": "mini_tabpfn.tabnet.estimators",
    "TabNetRegressor": "mini_tabpfn.tabnet.estimators",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> type:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)
