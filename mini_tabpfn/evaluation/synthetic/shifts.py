"""Shifts: named changes to a run's prior, and the suites that `eval-ood` chooses from.

A shift is written `key:value`, with `+` between changes: `graph:star+features:20..30`. The suites
are lists of such texts, made relative to the run's own prior, so that they suit any prior.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from mini_tabpfn.data.scm.component_names import FREELY_COMBINED
from mini_tabpfn.data.scm.components import MODULES
from mini_tabpfn.data.scm.config import LIMITS, MAX_FEATURES, MAX_ROWS, PriorConfig
from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.errors import UserError

INTEGER_KEYS = ("features", "context_rows", "query_rows", "classes", "nodes")
NONLINEAR = ("threshold", "sinusoid", "interaction")
# An axis sweep moves one key through several values and leaves the rest of the prior alone.
AXIS_SWEEPS: dict[str, Iterable[object]] = {
    "function": ("linear", *NONLINEAR),
    "target": ("binary", "multiclass", "regression"),
    "context_rows": (4, 8, 16, 32, 64, 128, 256),
    "features": (2, 4, 8, 16, 32),
    "noise_scale": (0.1, 0.3, 1, 2),
    "missing": (0, 0.1, 0.3, 0.5),
    "distance": (0, 1, 2, 4),
}


@dataclass(frozen=True, eq=False)
class Shift:
    """A named set of changes, and the prior that results from them."""

    name: str
    changes: dict[str, str]  # each key and its value, as written
    prior: PriorConfig

    def source(self, seeds: Seeds) -> Prior:
        """Return the source of the shifted tasks."""
        return Prior(self.prior, seeds)


def standard_suite(prior: PriorConfig) -> dict[str, str]:
    """Return the text of each standard shift, by its name.

    The factors put each range clearly outside the prior's own while keeping the tables cheap to
    score. A prior with up to 8 features gets `features:12..16`, for example.
    """
    features = max(high for _, high in _ranges(prior, "features"))
    fewest, most = prior.context_rows
    noise, missing = prior.noise_scale[1], prior.missing[1] * (prior.missing_chance > 0)

    def beyond(high: int, limit: int, *factors: float) -> str:
        return "..".join(str(min(math.ceil(factor * high), limit)) for factor in factors)

    return {
        "nonlinear_chain": f"function:{'/'.join(NONLINEAR)}+graph:chain",
        "linear_sparse_dag": "function:linear+graph:sparse_dag",
        "heteroskedastic_regression": "noise:heteroskedastic+target:regression",
        "more_features": f"features:{beyond(features, MAX_FEATURES, 1.5, 2)}",
        "more_context": f"context_rows:{beyond(most, MAX_ROWS, 1.25, 1.5)}",
        "fewer_context": f"context_rows:{max(fewest // 4, 2)}..{max(fewest // 2, 2)}",
        "more_noise": f"noise_scale:{min(noise + 0.5, 100):g}",
        "more_missing": f"missing:{missing + (1 - missing) / 4:g}",
        "distant_queries": "distance:2",
    }


def make_shifts(words: Iterable[str], prior: PriorConfig) -> list[Shift]:
    """Apply shifts to a prior.

    Parameters
    ----------
    words : iterable of str
        Each is a suite, a shift of the standard suite, or a shift written out.
    prior : PriorConfig
        The prior that every shift starts from.
    """
    standard = standard_suite(prior)
    sweeps = {key: [f"{key}:{value}" for value in values] for key, values in AXIS_SWEEPS.items()}
    suites = {"standard": [*standard], "axes": [*chain(*sweeps.values())], **sweeps}
    names = dict.fromkeys(name for word in words for name in suites.get(word, [word]))
    shifts = []
    for name in names:
        text = standard.get(name, name)
        parts = [part.partition(":") for part in text.split("+")]
        if not all(value for _, _, value in parts):
            raise UserError(
                f"there is no shift {name!r}; choose from {', '.join([*suites, *standard])}, "
                "or write one such as graph:star+features:20..30"
            )
        changes, shifted = {key: value for key, _, value in parts}, prior
        for key, value in changes.items():
            shifted = _changed(shifted, key, value)
        # Scores are kept by name, so a shift must not share that of the prior.
        shifts.append(Shift(text if name == prior.name else name, changes, shifted))
    return shifts


def _changed(prior: PriorConfig, key: str, value: str) -> PriorConfig:
    """The prior with one axis set to other components, or one range to other bounds."""
    if key in MODULES:
        if key in ("graph", "root", "function") and prior.drawn("link") == {"gaussian_linear"}:
            prior = prior.only("link", "parents")  # the other link would ignore the change
        prior = prior.only(key, *value.split("/"))
        if key in FREELY_COMBINED:  # a weight is a chance there, and every task is to be shifted
            always: Any = {name: own | {"weight": 1.0} for name, own in getattr(prior, key).items()}
            prior = replace(prior, **{key: always})
        return prior
    if key not in (keys := [*MODULES, *LIMITS, "distance"]):
        raise UserError(f"a shift cannot change {key!r}; choose from {', '.join(keys)}")
    low, _, high = value.partition("..")
    try:
        bounds = [(int if key in INTEGER_KEYS else float)(end) for end in (low, high or low)]
    except ValueError:
        raise UserError(f"cannot read {key}:{value}; write {key}:1 or {key}:1..2") from None
    fields: dict[str, Any] = {key: bounds}
    if key == "distance":
        moved = {"translated": {"weight": 1.0, "distance": bounds}}
        fields = {"shift": moved if any(bounds) else {"none": {"weight": 1.0}}}
    elif key in ("missing", "label_flips"):
        fields[f"{key}_chance"] = 1.0
    elif key == "features":
        fields["wide_share"] = 0.0  # a wide task would take its columns from another range
    return replace(prior, **fields)


def changed_axes(shifted: PriorConfig, own: PriorConfig) -> str:
    """Write out every axis and range in which the shifted prior differs, with its new value."""

    def written(prior: PriorConfig, key: str) -> str:
        if key not in MODULES:
            return "..".join(f"{end:g}" for end in dict.fromkeys(getattr(prior, key) or []))
        return "/".join(sorted(prior.drawn(key)))

    keys = [key for key in (*MODULES, *LIMITS) if written(shifted, key) != written(own, key)]
    return " ".join(f"{key}:{written(shifted, key)}" for key in keys) or "none"


def ood_label(shifted: PriorConfig, own: PriorConfig) -> str:
    """Say whether the run's own prior can draw the tasks of the shifted one.

    It can draw all of them if `not OOD`, some if `partly OOD`, and none if `OOD`.
    """
    overlaps = [_axis_overlap(shifted, own, axis) for axis in MODULES]
    overlaps += [_overlap(_ranges(shifted, key), _ranges(own, key)) for key in LIMITS]
    return {0: "OOD", 0.5: "partly OOD", 1: "not OOD"}[min(overlaps)]


def _ranges(prior: PriorConfig, key: str) -> list[list[Any]]:
    """All values that a key can take. Missing cells and flipped labels are 0 in some tasks."""
    if key == "features":
        share = prior.wide_share
        return [[*prior.features]] * (share < 1) + [[*prior.wide_features]] * (share > 0)
    chance = getattr(prior, f"{key}_chance", 1)
    return [getattr(prior, key) or [0, 0]] * (chance > 0) + [[0, 0]] * (chance < 1)


def _overlap(ranges: list[list[float]], own: list[list[float]]) -> float:
    """1 if the ranges lie within `own`, 0 if they lie outside, and a half in between."""
    if all(any(least <= low and high <= most for least, most in own) for low, high in ranges):
        return 1
    return 0.5 * any(low <= most and least <= high for least, most in own for low, high in ranges)


def _axis_overlap(shifted: PriorConfig, own: PriorConfig, axis: str) -> float:
    """As `_overlap`, for the components of one axis and the ranges among their settings."""
    overlaps = set()
    for name in shifted.drawn(axis):
        if name not in own.drawn(axis):
            overlaps.add(0.0)
            continue
        new, old = getattr(shifted, axis)[name], getattr(own, axis)[name]
        ranges = [key for key, value in old.items() if isinstance(value, list)]
        overlaps.add(min((_overlap([new[key]], [old[key]]) for key in ranges), default=1))
    return 0.5 if len(overlaps) > 1 else max(overlaps, default=1)
