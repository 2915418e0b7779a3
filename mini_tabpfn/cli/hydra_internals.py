"""The only uses of `hydra._internal`, which may change in any release of Hydra.

Hydra's public `compose` cannot compose a sweep or search a user's folder before ours, and only
`@hydra.main`, which takes over the whole command line, can start a launcher.
"""

from importlib.util import find_spec
from pathlib import Path

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.utils import setup_globals
from hydra.types import HydraContext
from omegaconf import DictConfig

from mini_tabpfn.paths import CONFIGS
from mini_tabpfn.user_code import plugin_modules


def config_loader(user_dir: Path | None) -> ConfigLoader:
    """Return a loader that searches the user's folder, the built-in configs, then the plugins'."""
    version.setbase("1.3")
    setup_globals()
    search_path = create_config_search_path(f"file://{CONFIGS}")
    if user_dir:
        search_path.prepend("user", f"file://{user_dir.resolve()}")
    for package in dict.fromkeys(module.partition(".")[0] for module in plugin_modules()):
        spec = find_spec(package)  # which does not import a top-level package
        for folder in (spec and spec.submodule_search_locations) or []:
            if (configs := Path(folder) / "configs").is_dir():
                search_path.append(package, f"file://{configs}", SearchPathQuery(provider="main"))
    return ConfigLoaderImpl(search_path)


def launcher_context(loader: ConfigLoader, composed: DictConfig) -> HydraContext:
    """Return the context that Hydra hands to a launcher plugin."""
    return HydraContext(loader, Callbacks(composed))
