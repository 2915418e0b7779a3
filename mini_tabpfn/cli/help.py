"""A command's help, its shell completion and `--cfg`.

Only `--cfg` composes a config, which takes a while.
"""

import inspect
import textwrap
from collections.abc import Iterator, Sequence

from hydra.types import RunMode

from mini_tabpfn.cli.compose import Composer, as_yaml
from mini_tabpfn.cli.search import has_sweeper_plugin, split_search


def groups(composer: Composer, parent: str = "") -> Iterator[tuple[str, list[str]]]:
    """Yield the command's config groups, such as `prior/graph`, each with its choices."""
    for name in composer.loader.list_groups(parent):
        is_experiment = (composer.command, name) == ("train", "experiment")
        if parent or name in composer.defaults or is_experiment:
            group = f"{parent}/{name}".lstrip("/")
            yield group, composer.loader.get_group_options(group)
            yield from groups(composer, group)


def command_help(composer: Composer) -> str:
    """Return the docstring of the command's config, its choices, and its keys with defaults."""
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
        f"Keys (key=value) and their defaults; ??? must be given\n{as_yaml(own)}",
    ]
    return "\n\n".join(part for part in parts if part).rstrip()


def config_text(composer: Composer, overrides: Sequence[str], multirun: bool) -> str:
    """Return the checked config as YAML. A sweep gives one YAML document for each job."""
    if not multirun:
        return as_yaml(composer.config(overrides))
    composed = composer.compose(overrides, RunMode.MULTIRUN)
    if has_sweeper_plugin(composed):
        fixed, searched = split_search(composer, composed, overrides)
        return f"# The search sets {', '.join(searched)}.\n{as_yaml(composer.config(fixed))}"
    grid = composer.expand(composed, overrides)
    return "".join(
        f"--- # job {number}\n{as_yaml(composer.config(words))}"
        for number, words in enumerate(grid)
    )


def completions(composer: Composer, word: str) -> list[str]:
    """Return the ways in which a word can go on. To bash, a word starts anew after `=`."""
    choices = dict(groups(composer))
    key, equals, start = word.partition("=")
    if equals:
        return [name for name in choices.get(key, []) if name.startswith(start)]
    return sorted(f"{name}=" for name in composer.types | choices if name.startswith(key))
