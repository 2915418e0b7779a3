"""From `key=value` words to checked config dataclasses, through Hydra.

Hydra's grammar would refuse or rewrite many paths and column names (`a,b`, `[usd]`, `1.50`,
`${x}`), so the values of text keys never pass through it. Whatever Hydra composes is merged into
the command's dataclass again, because it accepts `+model.widht=3` without a word.
"""

import csv
import difflib
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError, safe_dump

from mini_tabpfn.cli.configs.shared import CommandConfig
from mini_tabpfn.errors import UserError
from mini_tabpfn.paths import CONFIGS
from mini_tabpfn.run_folders.folder import plain


class Composer:
    """Composes the configs of one command."""

    def __init__(self, command: str, config_dir: Path | None = None) -> None:
        self.command = command
        self.config_class = command_module("configs", command).Config
        self.types = dict(typed_keys(self.config_class))
        self.schema = OmegaConf.structured(self.config_class)
        for key, kind in self.types.items():
            if is_dataclass(kind):  # from the class: an instance has already derived its seeds
                OmegaConf.update(self.schema, key, OmegaConf.structured(kind), merge=False)
        self.defaults: Any = OmegaConf.to_container(self.schema)

        version.setbase("1.3")
        setup_globals()
        search_path = create_config_search_path(f"file://{CONFIGS}")
        if config_dir is not None:
            if not config_dir.is_dir():
                raise UserError(f"--config-dir {config_dir} is not a folder; check the path")
            search_path.prepend("user", f"file://{config_dir.resolve()}")
        self.loader = ConfigLoaderImpl(search_path)

    def compose(self, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        """Hydra's view: everything but the text keys, and its own settings under `hydra`."""
        ConfigStore.instance().store("schema", self.defaults)
        words = [word for word in overrides if not self.is_text(word)]
        with self.one_line_errors():
            return self.loader.load_configuration(self.command, words, mode)

    def check(self, composed: DictConfig, overrides: Sequence[str]) -> CommandConfig:
        """The command's dataclass, whose `__post_init__` checks names and ranges."""
        pairs = (split(word) for word in overrides if self.is_text(word))
        texts = {key: read_text(self.types[key], text) for key, text in pairs}
        with self.one_line_errors():
            job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
            return build(self.config_class, OmegaConf.merge(self.schema, job), texts)

    def expand(self, composed: DictConfig, overrides: Sequence[str]) -> list[list[str]]:
        """The overrides of each job in a sweep. The command line wins over an experiment's grid."""
        grid = [f"{key}={value}" for key, value in (composed.hydra.sweeper.params or {}).items()]
        words = dict(split(word) for word in [*grid, *overrides] if not word.startswith("hydra"))
        parser = OverridesParser.create(self.loader)
        axes = []
        for key, value in words.items():
            if not self.is_text(word := f"{key}={value}"):
                with self.one_line_errors():
                    (jobs,) = BasicSweeper.split_arguments([parser.parse_override(word)], None)
                axes.append([choice for (choice,) in jobs])
            elif get_origin(required(self.types[key])) is list:
                axes.append([word])
            else:
                axes.append([f"{key}={choice}" for choice in comma_separated(value) or [""]])
        return [list(job) for job in itertools.product(*axes)]

    def is_text(self, word: str) -> bool:
        kind = required(self.types.get(split(word)[0]))
        return kind in (str, Path, list[str], list[Path])

    def show(self, overrides: Sequence[str]) -> str:
        return as_yaml(plain(self.check(self.compose(overrides), overrides)))

    @contextmanager
    def one_line_errors(self) -> Iterator[None]:
        try:
            yield
        except (HydraException, OmegaConfBaseException, YAMLError) as error:
            raise UserError(self.explain(error)) from error

    def explain(self, error: BaseException) -> str:
        see_help = f"see `mtp {self.command} --help`"
        first_line = str(error).strip().splitlines()[0].rstrip(".")
        if isinstance(error, MissingConfigException) and error.options:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            return f"unknown {group} {name!r}; choose from {', '.join(error.options)}" + (
                ", or install the joblib or slurm extra" if group == "hydra/launcher" else ""
            )
        if isinstance(error, OverrideParseException):
            return f"cannot read {error.override!r}; write key=value, or key=[a,b] for a list"
        if isinstance(error, MissingMandatoryValue):
            return f"{error.full_key} has no value; add {error.full_key}=..."
        if sweep := re.match("Ambiguous value for argument '(.*)'", first_line):
            return f"{sweep[1]} has several values; add -m to sweep them, or write a list as [a,b]"
        unknown = re.match("Could not override '(.*?)'", first_line)
        if unknown or isinstance(error, ConfigKeyError):
            key = unknown[1] if unknown else str(getattr(error, "full_key", ""))
            close = difflib.get_close_matches(key, list(dotted_keys(self.defaults)), n=1)
            return f"unknown key {key!r}; " + (f"did you mean {close[0]}?" if close else see_help)
        if isinstance(error, OmegaConfBaseException):
            return f"bad value for {error.full_key or 'a section'}: {first_line}; {see_help}"
        if isinstance(error.__cause__, OmegaConfBaseException):
            return self.explain(error.__cause__)
        return f"{' '.join(str(error).split())}; {see_help}"


def command_module(package: str, command: str) -> Any:
    return import_module(f"mini_tabpfn.cli.{package}.{command.replace('-', '_')}")


def typed_keys(section: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, kind in get_type_hints(section).items():
        yield prefix + name, kind
        if is_dataclass(kind):
            yield from typed_keys(kind, f"{prefix}{name}.")


def build(section: Any, node: Any, texts: dict[str, Any], prefix: str = "") -> Any:
    """An instance of the dataclass `section`, from Hydra's values and the text keys."""
    values = {}
    for name, kind in get_type_hints(section).items():
        if prefix + name in texts:
            values[name] = texts[prefix + name]
        elif is_dataclass(kind):
            values[name] = build(kind, node[name], texts, f"{prefix}{name}.")
        else:
            value = node[name]
            values[name] = OmegaConf.to_object(value) if OmegaConf.is_config(value) else value
    return section(**values)


def split(word: str) -> tuple[str, str]:
    key, equals, value = word.partition("=")
    if not equals:
        raise UserError(f"cannot read {word!r}; write key=value, in quotes if it holds spaces")
    return key, value


def required(kind: Any) -> Any:
    """`X` for the annotation `X | None`."""
    others = [option for option in get_args(kind) if option is not NoneType]
    return others[0] if isinstance(kind, UnionType) and len(others) == 1 else kind


def read_text(kind: Any, text: str) -> Any:
    """Text is taken as typed. A list is `a,b` or `[a,b]`, and an empty value unsets a key."""
    if not text and required(kind) is not kind:
        return None
    kind = required(kind)
    if get_origin(kind) is list:
        inner = text[1:-1] if text.startswith("[") and text.endswith("]") else text
        return [read_text(get_args(kind)[0], item) for item in comma_separated(inner)]
    return Path(text).expanduser() if kind is Path and text.startswith("~/") else kind(text)


def comma_separated(text: str) -> list[str]:
    return [item for row in csv.reader(text.splitlines(), skipinitialspace=True) for item in row]


def dotted_keys(tree: Any, prefix: str = "") -> Iterator[str]:
    for key, value in tree.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from dotted_keys(value, f"{prefix}{key}.")


def as_yaml(tree: Any) -> str:
    return safe_dump(tree, sort_keys=False, allow_unicode=True)
