"""The only uses of `hydra._internal`, which may change in any release of Hydra.

Hydra's public `compose` cannot compose a sweep or search a user's folder before ours, and only
`@hydra.main`, which takes over the whole command line, can start a launcher.
"""

from pathlib import Path

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.utils import setup_globals
from hydra.types import HydraContext
from omegaconf import DictConfig

from mini_tabpfn.paths import CONFIGS


def config_loader(user_dir: Path | None) -> ConfigLoader:
    """Return a loader that searches the user's folder, then the built-in configs."""
    version.setbase("1.3")
    setup_globals()
    search_path = create_config_search_path(f"file://{CONFIGS}")
    if user_dir:
        search_path.prepend("user", f"file://{user_dir.resolve()}")
    return ConfigLoaderImpl(search_path)


def launcher_context(loader: ConfigLoader, composed: DictConfig) -> HydraContext:
    """Return the context that Hydra hands to a launcher plugin."""
    return HydraContext(loader, Callbacks(composed))
