"""The sections `model` and `prior`, whose keys depend on what they name.

A section may be the settings of a built-in part, or name a user's class and hold its arguments. So
Hydra composes it without defaults, and its class is chosen afterwards, by the keys that it has.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mini_tabpfn.data.config import SOURCES, SourceConfig, source_config_class
from mini_tabpfn.data.scm.config import PriorConfig
from mini_tabpfn.models.config import ModelConfig, NetworkConfig, model_config_class


@dataclass(frozen=True)
class OpenSection:
    """The built-in classes of a section, the usual one first, and the function that chooses."""

    classes: list[type]
    choose: Callable[[Mapping[str, Any]], type]
    optional: bool = False


# By the annotation of the field in a command's config.
OPEN_SECTIONS: dict[object, OpenSection] = {
    NetworkConfig: OpenSection([ModelConfig], model_config_class),
    SourceConfig: OpenSection([PriorConfig, *SOURCES.values()], source_config_class),
    SourceConfig | None: OpenSection([PriorConfig, *SOURCES.values()], source_config_class, True),
}
