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

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError, safe_dump

from mini_tabpfn.cli.configs.shared import CommandConfig
from mini_tabpfn.cli.hydra_internals import config_loader
from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.folder import jsonable

BRACKETED = r'\[(?:"[^"]*"|[^"\]])*\]'  # a list, whose items may hold a ] inside double quotes


class Composer:
    """Composes the configs of one command.

    Parameters
    ----------
    command : str
        Its name on the command line, such as `eval-ood`.
    config_dir : Path, optional
        A user's folder of YAML files, which is searched before the built-in ones.
    """

    def __init__(self, command: str, config_dir: Path | None = None) -> None:
        self.command = command
        self.config_class = command_module("configs", command).Config
        self.types = dict(typed_keys(self.config_class))
        self.schema = OmegaConf.structured(self.config_class)
        for key, kind in self.types.items():
            if is_dataclass(kind):
                # Start from the class. A default instance would already have derived its seeds.
                OmegaConf.update(self.schema, key, OmegaConf.structured(kind), merge=False)
        self.defaults: Any = OmegaConf.to_container(self.schema)

        if config_dir and not config_dir.is_dir():
            raise UserError(f"--config-dir {config_dir} is not a folder; check the path")
        self.loader = config_loader(config_dir)

    def compose(self, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        """Let Hydra compose all but the text keys. Its own settings come under `hydra`."""
        ConfigStore.instance().store("schema", self.defaults)
        words = [word for word in overrides if not self.is_text(word)]
        with self.one_line_errors():
            return self.loader.load_configuration(self.command, words, mode)

    def check(self, composed: DictConfig, overrides: Sequence[str]) -> CommandConfig:
        """Build the command's dataclass, whose `__post_init__` checks names and ranges."""
        pairs = (split_override(word) for word in overrides if self.is_text(word))
        texts = {key: read_text(self.types[key], text) for key, text in pairs}
        with self.one_line_errors():
            job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
            return build(self.config_class, OmegaConf.merge(self.schema, job), texts)

    def expand(self, composed: DictConfig, overrides: Sequence[str]) -> list[list[str]]:
        """Return the overrides of each job in a sweep.

        `a=1,2 b=3` gives `[a=1, b=3]` and `[a=2, b=3]`. A key on the command line replaces the same
        key in an experiment's grid.
        """
        grid = [f"{key}={value}" for key, value in (composed.hydra.sweeper.params or {}).items()]
        words = [word for word in [*grid, *overrides] if not word.startswith("hydra")]
        parser = OverridesParser.create(self.loader)
        axes = []
        for key, value in dict(map(split_override, words)).items():
            if not self.is_text(word := f"{key}={value}"):
                with self.one_line_errors():
                    override = parser.parse_override(word)
                    if override.is_sweep_override():
                        axes.append([f"{key}={each}" for each in override.sweep_string_iterator()])
                    else:
                        axes.append([f"{key}={override.get_value_element_as_str()}"])
            elif get_origin(without_none(self.types[key])) is list:
                axes.append([f"{key}={choice}" for choice in swept_lists(value)])
            else:
                axes.append([f"{key}={choice}" for choice in comma_separated(value) or [""]])
        return [list(job) for job in itertools.product(*axes)]

    def is_text(self, word: str) -> bool:
        """Whether a word sets a name or a path, which is taken as typed."""
        kind = without_none(self.types.get(split_override(word)[0]))
        return kind in (str, Path, list[str], list[Path])

    def config(self, overrides: Sequence[str]) -> CommandConfig:
        """Compose and check the config of one job."""
        return self.check(self.compose(overrides), overrides)

    @contextmanager
    def one_line_errors(self) -> Iterator[None]:
        """Turn the errors of Hydra, OmegaConf and YAML into a `UserError`."""
        try:
            yield
        except (HydraException, OmegaConfBaseException, YAMLError) as error:
            raise UserError(self.explain(error)) from error

    def explain(self, error: BaseException) -> str:
        """Return one line with the cause of such an error and its remedy."""
        see_help = f"see `mtp {self.command} --help`"
        first_line = str(error).strip().splitlines()[0].rstrip(".")
        if isinstance(error, MissingConfigException) and error.options:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            extra = ", or install the joblib or slurm extra" if group == "hydra/launcher" else ""
            return f"unknown {group} {name!r}; choose from {', '.join(error.options)}{extra}"
        if isinstance(error, OverrideParseException):
            return f"cannot read {error.override!r}; write key=value, or key=[a,b] for a list"
        if isinstance(error, MissingMandatoryValue):
            return f"{error.full_key} has no value; add {error.full_key}=..."
        if sweep := re.match("Ambiguous value for argument '(.*)'", first_line):
            return f"{sweep[1]} has several values; add -m to sweep them, or write a list as [a,b]"
        unknown = re.match("Could not override '(.*?)'", first_line)
        if unknown or isinstance(error, ConfigKeyError):
            key = unknown[1] if unknown else str(getattr(error, "full_key", ""))
            close = difflib.get_close_matches(key, self.types, n=1)
            return f"unknown key {key!r}; " + (f"did you mean {close[0]}?" if close else see_help)
        if isinstance(error, OmegaConfBaseException):
            return f"bad value for {error.full_key or 'a section'}: {first_line}; {see_help}"
        if isinstance(error.__cause__, OmegaConfBaseException):
            return self.explain(error.__cause__)
        return f"{' '.join(str(error).split())}; {see_help}"


def command_module(package: str, command: str) -> Any:
    """Import a command's module from `cli.configs` or from `cli.commands`."""
    return import_module(f"mini_tabpfn.cli.{package}.{command.replace('-', '_')}")


def typed_keys(section: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every dotted key of a nested dataclass, with its type."""
    for name, kind in get_type_hints(section).items():
        yield prefix + name, kind
        if is_dataclass(kind):
            yield from typed_keys(kind, f"{prefix}{name}.")


def build(section: Any, node: Any, texts: dict[str, Any], prefix: str = "") -> Any:
    """Make an instance of the dataclass `section` from Hydra's values and the text keys."""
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


def split_override(word: str) -> tuple[str, str]:
    """Split `key=value` at its first equals sign."""
    key, equals, value = word.partition("=")
    if not equals:
        raise UserError(f"cannot read {word!r}; write key=value, in quotes if it holds spaces")
    return key, value


def without_none(kind: Any) -> Any:
    """Return `X` for the annotation `X | None`, and any other annotation as it is."""
    others = [option for option in get_args(kind) if option is not NoneType]
    return others[0] if isinstance(kind, UnionType) and len(others) == 1 else kind


def read_text(kind: Any, text: str) -> Any:
    """Read the value of a text key. A list is `a,b` or `[a,b]`, and an empty value unsets it."""
    if not text and without_none(kind) is not kind:
        return None
    kind = without_none(kind)
    if get_origin(kind) is list:
        if len(swept_lists(text)) > 1:
            raise UserError(f"{text} is several lists; add -m to sweep them, or write one as [a,b]")
        inner = text[1:-1] if text.startswith("[") and text.endswith("]") else text
        return [read_text(get_args(kind)[0], item) for item in comma_separated(inner)]
    return Path(text).expanduser() if kind is Path and text.startswith("~/") else kind(text)


def swept_lists(text: str) -> list[str]:
    """Split `[a,b],[c]` into its lists. Any other text, such as `a,b`, is one list."""
    several = re.fullmatch(rf"{BRACKETED}(\s*,\s*{BRACKETED})+", text)
    return re.findall(BRACKETED, text) if several else [text]


def comma_separated(text: str) -> list[str]:
    """Split at the commas that are not inside double quotes."""
    return [item for row in csv.reader(text.splitlines(), skipinitialspace=True) for item in row]


def as_yaml(tree: Any) -> str:
    """Write a config as YAML, with its keys in their own order."""
    return safe_dump(jsonable(tree), sort_keys=False, allow_unicode=True)
