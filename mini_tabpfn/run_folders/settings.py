"""Find the config keys in which runs differ, in the words that a user would sweep them with.

Two presets or components differ in many keys at once. That is reported as one difference of
names, `model=plain` or `prior.graph=star`, and only keys that the names do not explain follow.
"""

from collections.abc import Sequence
from typing import Any

Settings = dict[str, str]
Key = tuple[str, ...]


def recipe_of(config: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that decide a training run, apart from its seeds.

    The number of steps is left out under a time budget, where it is a result and not a setting.
    """
    train = config["train"] | ({"steps": None} if config["train"].get("minutes") else {})
    return {"model": config["model"], "prior": config["prior"], "train": train}


def differing_settings(configs: Sequence[dict[str, Any]]) -> list[Settings]:
    """Return, for each config, its values of the keys that are not the same in all.

    For a sweep over `model.width=32,64` that is `[{"model.width": "32"}, {"model.width": "64"}]`.
    """
    keys = dict.fromkeys(_differing_keys(configs, ()))
    return [{".".join(key): _value(config, key) for key in keys} for config in configs]


def label_of(settings: Settings) -> str:
    """Write settings as they are typed: `model=plain train.steps=100`."""
    return " ".join(f"{key}={value}" for key, value in settings.items())


def _differing_keys(nodes: Sequence[Any], key: Key) -> list[Key]:
    if all(node == nodes[0] for node in nodes):
        return []
    if not all(isinstance(node, dict) for node in nodes):
        return [key]
    titles = dict.fromkeys(map(_title, nodes))
    if len(titles) > 1:
        groups = [[node for node in nodes if _title(node) == title] for title in titles]
        return [key, *(deeper for group in groups for deeper in _differing_keys(group, key))]
    return [
        deeper
        for name in dict.fromkeys(name for node in nodes for name in node)
        for deeper in _differing_keys([node.get(name) for node in nodes], (*key, name))
    ]


def _title(node: dict[str, Any]) -> str:
    """A preset's name, or the names of an axis's components. Other sections have no title."""
    if all(isinstance(entry, dict) and "weight" in entry for entry in node.values()):
        return f"[{','.join(sorted(node))}]" if len(node) != 1 else next(iter(node))
    return node.get("name", "")


def _value(node: Any, key: Key) -> str:
    for name in key:
        node = node.get(name) if isinstance(node, dict) else None
    if isinstance(node, dict):
        return _title(node)
    if isinstance(node, list):
        return f"[{','.join(_value(item, ()) for item in node)}]"
    return "null" if node is None else str(node)
