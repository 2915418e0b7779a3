"""From `key=value` words to checked config dataclasses, through Hydra.

Hydra's grammar would refuse or rewrite many paths and column names (`a,b`, `[usd]`, `1.50`,
`${x}`), so the values of text keys never pass through it. Whatever Hydra composes is merged into
the command's dataclass again, because it accepts `+model.widht=3` without a word.
"""

import csv
import difflib
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass, make_dataclass
from importlib import import_module
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError, safe_dump

from mini_tabpfn.cli.hydra_internals import config_loader
from mini_tabpfn.cli.sections import OPEN_SECTIONS
from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.folder import jsonable
from mini_tabpfn.user_code import TARGET, UserConfig, targets_in

BRACKETED = r'\[(?:"[^"]*"|[^"\]])*\]'  # a list, whose items may hold a ] inside double quotes
EXTRAS = {"hydra/launcher": "joblib or slurm", "hydra/sweeper": "optuna"}  # that add choices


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
        self.command, self.config_dir = command, config_dir
        self.config_class = command_module("configs", command).Config
        self.types = dict(typed_keys(self.config_class))
        hints = get_type_hints(self.config_class)
        self.sections = {
            key: OPEN_SECTIONS[kind] for key, kind in hints.items() if kind in OPEN_SECTIONS
        }
        usual = {name: section.classes[0] for name, section in self.sections.items()}
        self.defaults: Any = OmegaConf.to_container(self._schema(usual))

        if config_dir and not config_dir.is_dir():
            raise UserError(f"--config-dir {config_dir} is not a folder; check the path")
        self.loader = config_loader(config_dir)

    def compose(self, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        """Let Hydra compose all but the text keys. Its own settings come under `hydra`."""
        ConfigStore.instance().store("schema", self.defaults | {name: {} for name in self.sections})
        with self.one_line_errors():
            return self.loader.load_configuration(self.command, self.hydra_words(overrides), mode)

    def check(self, composed: DictConfig, overrides: Sequence[str]) -> Any:
        """Build the command's dataclass, whose `__post_init__` checks names and ranges.

        Its `imports` gain each class that it names, since this config is the user's own.
        """
        typed = dict(split_override(word) for word in overrides if self.is_text(word))
        with self.one_line_errors():
            job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
            classes = {name: self._class_of(name, job, typed) for name in self.sections}
            merged: Any = OmegaConf.merge(self._schema(classes), job)
            ready = {name: self._section(name, classes[name], merged, typed) for name in classes}
            config = build(self.config_class, merged, self._texts(typed, "") | ready)
        config.imports = [*dict.fromkeys([*config.imports, *targets_in(asdict(config))])]
        return config

    def _schema(self, classes: Mapping[str, type | None]) -> DictConfig:
        """Return the command's keys with their types, given the class of each open section."""
        fields = [(name, Any, None) for name in self.sections]
        closed = make_dataclass("Config", fields, bases=(self.config_class,), kw_only=True)
        schema = OmegaConf.structured(closed)
        for key, kind in {**self.types, **classes}.items():
            if is_dataclass(kind):
                # Start from the class. A default instance would already have derived its seeds.
                OmegaConf.update(schema, key, OmegaConf.structured(kind), merge=False)
        return schema

    def hydra_words(self, overrides: Sequence[str]) -> list[str]:
        """Return the words that Hydra is to read, which are all but those of text keys."""
        pairs = (split_override(word) for word in overrides if not self.is_text(word))
        return [f"{self.hydra_key(key)}={value}" for key, value in pairs]

    def hydra_key(self, key: str) -> str:
        """Let a key be one that an open section's YAML leaves out. `check` finds a typo."""
        section, *rest = key.split(".")
        return f"++{key}" if section in self.sections and len(rest) == 1 else key

    def _class_of(self, name: str, job: DictConfig, typed: dict[str, str]) -> type | None:
        """Return the class of an open section, or None for an optional one that is left out."""
        keys: Any = OmegaConf.to_container(job[name]) if OmegaConf.is_dict(job.get(name)) else {}
        keys |= keys_under(name, typed)
        kind = self.sections[name].choose(keys)
        if self.sections[name].optional and kind is not UserConfig and "name" not in keys:
            if keys:
                raise UserError(f"{name}.{min(keys)} changes a chosen {name}; add {name}=NAME")
            return None
        return kind

    def _section(self, name: str, kind: Any, merged: DictConfig, typed: dict[str, str]) -> Any:
        """Build an open section."""
        texts = keys_under(name, typed)
        if kind is UserConfig:
            # A key of the user's may share its name with a list of ours, and hold anything.
            for key, text in texts.items():
                if self._is_list(f"{name}.{key}"):
                    texts[key] = OverridesParser.create().parse_override(f"{key}={text}").value()
            merged[name].merge_with(dict.fromkeys(texts))
            keys: Any = OmegaConf.to_container(merged[name], resolve=True, throw_on_missing=True)
            return UserConfig(keys | texts)
        if kind is None:
            return None
        for key in texts.keys() - get_type_hints(kind).keys():
            raise UserError(
                f"{name}.{key} is not a key of this {name}; see --cfg, or choose another {name}="
            )
        return build(kind, merged[name], self._texts(typed, name), f"{name}.")

    def _texts(self, typed: dict[str, str], section: str) -> dict[str, Any]:
        """Read the text keys of one open section, or with "" those outside all of them."""
        return {
            key: read_text(self.types[key], text)
            for key, text in typed.items()
            if section == next((name for name in self.sections if key.startswith(f"{name}.")), "")
        }

    def _is_list(self, key: str) -> bool:
        return get_origin(without_none(self.types[key])) is list

    def expand(self, composed: DictConfig, overrides: Sequence[str]) -> list[list[str]]:
        """Return the overrides of each job in a sweep.

        `a=1,2 b=3` gives `[a=1, b=3]` and `[a=2, b=3]`.
        """
        parser = OverridesParser.create(self.loader)
        axes = []
        for key, value in self.swept_values(composed, overrides).items():
            section = key.partition(".")[0]
            is_users = section in self.sections and TARGET in list(composed.get(section) or ())
            if not self.is_text(word := f"{key}={value}") or (is_users and self._is_list(key)):
                with self.one_line_errors():
                    override = parser.parse_override(word)
                    if override.is_sweep_override():
                        axes.append([f"{key}={each}" for each in override.sweep_string_iterator()])
                    else:
                        axes.append([f"{key}={override.get_value_element_as_str()}"])
            elif self._is_list(key):
                axes.append([f"{key}={choice}" for choice in swept_lists(value)])
            else:
                axes.append([f"{key}={choice}" for choice in comma_separated(value) or [""]])
        return [list(job) for job in itertools.product(*axes)]

    def swept_values(self, composed: DictConfig, overrides: Sequence[str]) -> dict[str, str]:
        """Return the text of each key of a sweep. The command line's replaces an experiment's."""
        grid = [f"{key}={value}" for key, value in (composed.hydra.sweeper.params or {}).items()]
        words = [word for word in [*grid, *overrides] if not word.startswith("hydra")]
        return dict(map(split_override, words))

    def is_swept(self, key: str, value: str) -> bool:
        """Whether a key of a sweep has several values, or a range of them."""
        if self.is_text(word := f"{key}={value}"):
            return len(swept_lists(value) if self._is_list(key) else comma_separated(value)) > 1
        with self.one_line_errors():
            return OverridesParser.create(self.loader).parse_override(word).is_sweep_override()

    def is_text(self, word: str) -> bool:
        """Whether a word sets a name or a path, which is taken as typed."""
        kind = without_none(self.types.get(split_override(word)[0]))
        return kind in (str, Path, list[str], list[Path])

    def word(self, key: str, value: Any) -> str:
        """Return the word that gives a key this value, which is of JSON's types."""
        if self.is_text(f"{key}=") and (value is None or isinstance(value, str)):
            return f"{key}={value or ''}"
        return f"{key}={as_typed(value, text=self.is_text(f'{key}='))}"

    def config(self, overrides: Sequence[str]) -> Any:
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
            extra = f", or install the {EXTRAS[group]} extra" if group in EXTRAS else ""
            return f"unknown {group} {name!r}; choose from {', '.join(error.options)}{extra}"
        if isinstance(error, OverrideParseException):
            return f"cannot read {error.override!r}; write key=value, or key=[a,b] for a list"
        if isinstance(error, MissingMandatoryValue):
            return f"{error.full_key} has no value; add {error.full_key}=..."
        if sweep := re.match("Ambiguous value for argument '(?:[+][+])?(.*)'", first_line):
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
        for each in OPEN_SECTIONS[kind].classes if kind in OPEN_SECTIONS else [kind]:
            if is_dataclass(each):
                yield from typed_keys(each, f"{prefix}{name}.")


def keys_under(section: str, values: dict[str, Any]) -> dict[str, Any]:
    """Return the values whose dotted keys lie in a section, by the rest of their keys."""
    prefix = f"{section}."
    return {key[len(prefix) :]: value for key, value in values.items() if key.startswith(prefix)}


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


def as_typed(value: Any, text: bool = False) -> str:
    """Write a value in Hydra's grammar, or with `text` as `read_text` reads the items of a list."""
    if isinstance(value, list):
        return f"[{','.join(as_typed(item, text) for item in value)}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{as_typed(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"(?!(null|true|false|inf|nan)$)[a-z_][\w./-]*", value, re.ASCII | re.I):
        return value
    if text:
        return '"' + value.replace('"', '""') + '"'
    return QuotedString(value, Quote.single).with_quotes()


def as_yaml(tree: Any) -> str:
    """Write a config as YAML, with its keys in their own order."""
    return safe_dump(jsonable(tree), sort_keys=False, allow_unicode=True)
