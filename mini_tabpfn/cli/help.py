"""A command's help and its shell completion. Neither composes a config, which takes a while."""

import inspect
import textwrap
from collections.abc import Iterator

from mini_tabpfn.cli.compose import Composer, as_yaml, dotted_keys
from mini_tabpfn.run_folders.folder import plain


def groups(composer: Composer, parent: str = "") -> Iterator[tuple[str, list[str]]]:
    """The command's config groups, each with its choices."""
    for name in composer.loader.list_groups(parent):
        if (
            parent
            or name in composer.defaults
            or (composer.command, name) == ("train", "experiment")
        ):
            group = f"{parent}/{name}".lstrip("/")
            yield group, composer.loader.get_group_options(group)
            yield from groups(composer, group)


def command_help(composer: Composer) -> str:
    choices = dict(groups(composer))
    lines = [f"{group}: {', '.join(names)}" for group, names in choices.items()]
    lines += [
        f"{group}.KEY, set by the choice (see --cfg): {', '.join(composer.defaults[group])}"
        for group in choices
        if isinstance(composer.defaults.get(group), dict)
    ]
    wrapped = "\n".join(textwrap.fill(line, 100, subsequent_indent="    ") for line in lines)
    own = {key: value for key, value in composer.defaults.items() if key not in choices}
    parts = [
        inspect.getdoc(composer.config_class),
        f"Choices (group=name)\n{wrapped}" if choices else "",
        f"Keys (key=value) and their defaults; ??? must be given\n{as_yaml(plain(own))}",
    ]
    return "\n\n".join(part for part in parts if part).rstrip()


def completions(composer: Composer, word: str) -> list[str]:
    """How a word can go on. To bash, a word starts anew after `=`."""
    choices = dict(groups(composer))
    key, equals, start = word.partition("=")
    if equals:
        return [name for name in choices.get(key, []) if name.startswith(start)]
    return sorted(
        {f"{name}=" for name in [*dotted_keys(composer.defaults), *choices] if name.startswith(key)}
    )
