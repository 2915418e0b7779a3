"""Priors for tests: a preset with some changes."""

from dataclasses import replace
from functools import cache

from mini_tabpfn.cli.compose import Composer
from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.data.seeds import Seeds


@cache
def preset(name):
    composer, words = Composer("sample"), [f"prior={name}"]
    return composer.check(composer.compose(words), words).prior


def make_prior(name="linear_chain", seeds=None, **changes):
    """A text value picks one component of an axis; `function__depth` sets one of its settings."""
    config = preset(name)
    for key, value in changes.items():
        axis, _, setting = key.partition("__")
        if setting:
            ((component, entry),) = getattr(config, axis).items()
            config = replace(config, **{axis: {component: entry | {setting: value}}})
        elif isinstance(value, str):
            config = config.only(axis, value)
        else:
            config = replace(config, **{axis: value})
    return Prior(config, seeds or Seeds())
