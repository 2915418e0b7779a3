"""From a `prior` section to its source of tasks."""

from mini_tabpfn.data.config import SourceConfig, StoredConfig, TablesConfig
from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.data.source import TaskSource
from mini_tabpfn.data.stored_tasks import StoredTasks
from mini_tabpfn.data.table_tasks import TableTasks
from mini_tabpfn.data.user_source import UserSource
from mini_tabpfn.user_code import UserConfig


def build_source(config: SourceConfig, seeds: Seeds) -> TaskSource:
    """Open the files, or set up the prior, that the settings name."""
    if isinstance(config, StoredConfig):
        return StoredTasks(config)
    if isinstance(config, TablesConfig):
        return TableTasks(config, seeds)
    if isinstance(config, UserConfig):
        return UserSource(config, seeds)
    return Prior(config, seeds)
