"""Every component changes the tasks as its name says.

Each has a statistic of a whole task. Its median over the component's tasks must lie in a stated
range, while a control without the component gives a median outside it, by a rank test.
"""

from inspect import getmembers, isfunction
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from priors import make_prior
from scipy.stats import kurtosis, mannwhitneyu, skew

from mini_tabpfn.data.scm.component_names import COMPONENT_NAMES
from mini_tabpfn.data.scm.components import MODULES
from mini_tabpfn.paths import CONFIGS

# Independent Gaussian columns and a noiseless linear target, until a case changes them.
BASE = {
    "graph": "independent",
    "target": "regression",
    "features": [3, 3],
    "context_rows": [500, 500],
    "noise_scale": [0, 0],
}
INF = float("inf")


def tables(changes):
    prior = make_prior(**BASE | changes)
    for task in (prior.draw("train", task_id) for task_id in range(20)):
        e = task.episode
        x, y, query = (part.numpy().astype(float) for part in (e.x_context, e.y_context, e.x_query))
        yield SimpleNamespace(x=x, y=y, query=query, nominal=e.nominal.numpy(), task=task)


def residual(y, *columns):
    design = np.column_stack([np.ones(len(y)), *columns])
    return y - design @ np.linalg.lstsq(design, y)[0]


def r2(y, *columns):
    return 1 - residual(y, *columns).var() / (y.var() + 1e-12)


def gain(t, *columns):
    """The share of the target's nonlinear part that these columns explain."""
    before, after = residual(t.y, t.x).var(), residual(t.y, t.x, *columns).var()
    return (before - after) / (before + 1e-7)


def distinct(values):
    return len(np.unique(values.round(4)))


def pairs(x):
    return np.column_stack([a * b for a, b in combinations(x.T, 2)])


def hinges(x):
    return np.hstack([np.abs(x - knot) for knot in np.linspace(-2, 2, 9)])


def turns(t):
    slope = np.diff(t.y[t.x[:, 0].argsort()])
    return np.count_nonzero(np.diff(np.sign(slope[np.abs(slope) > 1e-4])))


def cells(t, boxes):
    """The number of values of a piecewise constant target, if its pieces are (not) boxes."""
    if distinct(t.y) > 40:
        return 0
    pure = []
    for value in np.unique(t.y.round(4)):
        own = t.y.round(4) == value
        pure.append(own[((t.x >= t.x[own].min(0)) & (t.x <= t.x[own].max(0))).all(1)].all())
    return len(pure) * boxes(pure)


def curvatures(t):
    """The eigenvalues of the Hessian of an exactly quadratic target, without the zeros."""
    products = (t.x[:, :, None] * t.x[:, None]).reshape(len(t.x), -1)
    weights = np.linalg.lstsq(np.column_stack([products, t.x, np.ones(len(t.x))]), t.y)[0]
    values = np.linalg.eigvalsh(weights[:9].reshape(3, 3))
    return values[np.abs(values) > 1e-4] if gain(t, products) > 0.999 else values[:0]


def neighbours(t, columns=slice(None)):
    """How well the nearest row predicts what a linear fit leaves."""
    x, rest = t.x[:, columns], residual(t.y, t.x)
    distance = (x**2).sum(1) - 2 * x @ x.T + np.diag(np.full(len(x), INF))
    return (rest * rest[distance.argmin(1)]).mean() / (rest.var() + 1e-7)


def correlations(x):
    return np.abs(np.corrcoef(x.T)[np.triu_indices(x.shape[1], 1)])


def direct_links(t):
    """Which columns, the target among them, stay related when all others are held fixed."""
    precision = np.linalg.inv(np.corrcoef(np.column_stack([t.x, t.y]).T))
    scale = np.sqrt(np.diag(precision))
    return np.abs(precision / scale / scale[:, None]) - np.eye(len(scale)) > 0.17


def children(t):
    return np.bincount([parent for own in t.task.parents[:-1] for parent in own], minlength=1)


def unrelated_pairs(t):
    return (correlations(t.x) < 0.1).mean()


def shares(t):
    return np.bincount(t.y.astype(int)) / len(t.y)


def commonest(values):
    return np.unique(values, return_counts=True)[1].max() / len(values)


def order_matters(t):
    """How much of a single column's effect on the target a line through its values misses."""
    levels = np.unique(t.x)
    return r2(t.y, t.x == levels) - r2(t.y, t.x) if len(levels) <= 100 else 0


def whole(values):
    return (values == values.round()).all()


def spread_trend(t):
    rest = residual(t.y, t.x)
    return abs(np.corrcoef(np.abs(rest), t.y - rest)[0, 1])


def regimes(t):
    """The best fit of two linear models, one on each side of a cut in one column."""
    sides = [column[:, None] > cut for column in t.x.T for cut in np.linspace(-0.9, 0.9, 19)]
    return max(gain(t, side, side * t.x) for side in sides)


def convex(t):
    """The target's distance from the larger of two planes, fitted by turns."""
    design, side = np.column_stack([t.x, np.ones(len(t.x))]), t.x[:, 0] > t.x[:, 1]
    for _ in range(12):
        planes = [design @ np.linalg.lstsq(design[s], t.y[s])[0] for s in (side, ~side)]
        side = planes[0] > planes[1]
    return gain(t, np.maximum(*planes))


def weakest_direction(t):
    """The share of a linear target's variance that lies outside the first principal component."""
    centred = t.x - t.x.mean(0)
    return 1 - r2(t.y, centred @ np.linalg.svd(centred, full_matrices=False)[2][0])


def class_spreads(t):
    spreads = [t.x[t.y == label].std(0) for label in (0, 1)]
    return np.abs(np.log(spreads[0] / spreads[1])).max()


def lag_one(values):
    return np.corrcoef(values[1:], values[:-1])[0, 1]


def case(statistic, low, high, control=None, **changes):
    return statistic, low, high, control, changes


ONE, TWO = {"features": [1, 1]}, {"features": [2, 2]}
GRAPH = {"features": [8, 8], "noise_scale": [0.7, 0.7], "node_noise": [0.7, 0.7]}
BIG_GRAPH = GRAPH | {"features": [30, 30]}
NOISY = {"noise_scale": [0.5, 0.5]}
VECTOR = {"nodes": [1, 1], "features": [6, 6]}
ALL = {"link": "observed", "columns__share": [1, 1]} | ONE
CLASSES = {"classes": [5, 5]}
COLLINEAR = VECTOR | {"root": "factors", "root__count": [1, 1], "root__residual": [0.1, 0.1]}


def close_but_distinct(task):
    """The share of rows whose nearest neighbour is far closer in rank than the tenth, not equal."""
    ranks = task.x.argsort(0).argsort(0)
    distances = np.sort(np.abs(ranks[:, None] - ranks).sum(-1))
    distinct = len(np.unique(task.x, axis=0)) / len(task.x)
    return np.mean(distances[:, 1] < 0.4 * distances[:, 10]) - (1 - distinct)


CASES = {
    "graph/chain": case(lambda t: direct_links(t).sum(0).max(), 2, 2, "star", **GRAPH),
    "graph/star": case(lambda t: direct_links(t).sum(0).max(), 8, 8, "chain", **GRAPH),
    "graph/sparse_dag": case(lambda t: children(t).sum() / 30, 1.3, 2.5, "chain", **BIG_GRAPH),
    "graph/independent": case(unrelated_pairs, 0.9, 1, "chain", **GRAPH),
    "graph/hubs": case(lambda t: children(t).max(), 10, 25, "sparse_dag", **BIG_GRAPH),
    "graph/layered": case(lambda t: len({*map(tuple, t.task.parents)}), 3, 4, "chain", **GRAPH),
    "graph/modules": case(unrelated_pairs, 0.4, 0.85, "star", **GRAPH),
    "root/normal": case(lambda t: kurtosis(t.x).mean(), -0.2, 0.2, "uniform"),
    "root/uniform": case(lambda t: kurtosis(t.x).mean(), -1.3, -1.1),
    "root/clusters": case(
        lambda t: np.diff(np.sort(t.x, 0), axis=0)[25:-25].max(),
        *(0.5, INF),
        root__count=[1, 1],
        root__spread=[0.1, 0.1],
    ),
    "root/factors": case(lambda t: correlations(t.x).mean(), 0.5, 1, **VECTOR),
    "root/grid": case(lambda t: distinct(t.x[:, 0]), 2, 8),
    "root/bursts": case(lambda t: skew(t.x).mean(), 1.5, INF),
    "function/linear": case(lambda t: r2(t.y, t.x), 0.9999, 1, "mlp"),
    "function/threshold": case(lambda t: cells(t, all), 2, 13, **ONE),
    "function/sinusoid": case(
        lambda t: max(gain(t, np.sin(f * t.x), np.cos(f * t.x)) for f in np.arange(0.5, 3, 0.05)),
        *(0.99, 1),
        **ONE,
    ),
    "function/interaction": case(lambda t: gain(t, pairs(t.x)), 0.999, 1),
    "function/additive": case(lambda t: gain(t, hinges(t.x)), 0.95, 1, function__interacting=0),
    "function/mlp": case(neighbours, 0.6, 1.1),
    "function/oblivious_trees": case(
        lambda t: cells(t, all), 5, 8, function__trees=[1, 1], function__depth=[3, 3]
    ),
    "function/decision_tree": case(lambda t: cells(t, all), 9, 16, function__depth=[4, 4]),
    "function/rules": case(lambda t: cells(t, any), 2, 2, function__count=[1, 1]),
    "function/fourier": case(turns, 2, 12, **ONE),
    "function/nearest_centre": case(
        lambda t: cells(t, lambda pure: not all(pure)), 6, 9, function__centres=[8, 8]
    ),
    "function/quadratic": case(lambda t: len(curvatures(t)), 3, 3, function__rank=[4, 4]),
    "function/product": case(lambda t: np.ptp(np.sign([0, *curvatures(t)])), 2, 2),
    "function/power_law": case(lambda t: skew(t.y), 1, INF),
    "function/oscillator": case(turns, 9, INF, "sinusoid", **ONE),
    "combiner/joint": case(lambda t: r2(t.y, t.x), 0.9999, 1, "multiplied"),
    "combiner/trend": case(lambda t: r2(t.y, t.x), 0.2, 0.9, function="interaction"),
    "combiner/contrast": case(weakest_direction, 0.5, 1, **COLLINEAR),
    "combiner/summed": case(lambda t: r2(t.y, hinges(t.x)), 0.99, 1, function="quadratic", **TWO),
    "combiner/multiplied": case(lambda t: gain(t, pairs(t.x)), 0.999, 1),
    "combiner/maximum": case(convex, 0.999, 1, **TWO),
    "combiner/gated": case(regimes, 0.85, 1, **TWO),
    "noise/gaussian": case(lambda t: kurtosis(residual(t.y, t.x)), -0.3, 0.3, "laplace", **NOISY),
    "noise/laplace": case(lambda t: kurtosis(residual(t.y, t.x)), 1.8, 3.5, **NOISY),
    "noise/heteroskedastic": case(spread_trend, 0.3, 1, **NOISY),
    "noise/heavy_tailed": case(lambda t: kurtosis(residual(t.y, t.x)), 6, INF, **NOISY),
    "noise/nearly_none": case(lambda t: residual(t.y, t.x).std(), 0.02, 0.03, **NOISY),
    "link/parents": case(
        lambda t: direct_links(t)[-1].sum(), 1, 1, "observed", graph="chain", **GRAPH
    ),
    "link/observed": case(
        lambda t: r2(t.y, t.x),
        0.9999,
        1,
        "latent",
        columns="indicator",
        columns__weight=1,
        columns__share=[1, 1],
    ),
    "link/latent": case(lambda t: r2(t.y, t.x), 0.4, 0.95, "observed", hidden=[1, 1]),
    "link/cause": case(class_spreads, 0.15, INF, target="binary", noise_scale=[3, 3]),
    "link/spatial": case(lambda t: neighbours(t, slice(2)), 0.7, 1.1),
    "link/temporal": case(lambda t: lag_one(t.x[t.x[:, 0].argsort(), 1]), 0.5, 1),
    "link/gaussian_linear": case(lambda t: abs(np.log(t.y.var())), 0.3, INF),
    "target/binary": case(lambda t: shares(t).min(), 0.25, 0.5, "imbalanced"),
    "target/imbalanced": case(lambda t: shares(t).min(), 0.03, 0.2, "binary"),
    "target/multiclass": case(lambda t: r2(t.y, t.x), 0, 0.7, "ordered", **CLASSES),
    "target/ordered": case(lambda t: r2(t.y, t.x), 0.85, 1, "multiclass", **CLASSES),
    "target/many_class": case(lambda t: distinct(t.y), 11, 20, "multiclass"),
    "target/regression": case(lambda t: distinct(t.y), 450, 500, "rating"),
    "target/skewed": case(lambda t: skew(t.y) * (t.y.min() > 0), 1, INF),
    "target/counts": case(lambda t: whole(t.y) * (t.y.min() >= 0) * skew(t.y), 1, INF),
    "target/zero_inflated": case(lambda t: (t.y == 0).mean(), 0.15, 0.7),
    "target/clipped": case(lambda t: (t.y == t.y.max()).mean(), 0.03, 0.25),
    "target/rating": case(lambda t: whole(t.y) * distinct(t.y), 4, 20),
    "shift/none": case(
        lambda t: np.abs(t.query.mean(0) - t.x.mean(0)).mean(), 0, 0.2, "translated"
    ),
    "shift/translated": case(
        lambda t: np.abs(t.query.mean(0) - t.x.mean(0)).mean(), 1.8, 2.2, shift__distance=[2, 2]
    ),
    "shift/extrapolated": case(
        lambda t: t.query.std() / t.x.std(), 2.7, 3.3, shift__distance=[2, 2]
    ),
    "columns/irrelevant": case(lambda t: r2(t.y, t.x[:, 1:]), 0, 0.03, **ALL | COLLINEAR),
    "columns/collinear": case(lambda t: correlations(t.x).max(), 0.9, 1, features=[12, 12]),
    "columns/nominal": case(
        lambda t: t.nominal[0] * order_matters(t), 0.3, 1, **ALL, columns__levels=[6, 6]
    ),
    "columns/high_cardinality": case(lambda t: t.nominal[0] * distinct(t.x), 20, 100, **ALL),
    "columns/integer_coded": case(lambda t: ~t.nominal[0] * order_matters(t), 0.3, 1, **ALL),
    "columns/ordinal": case(lambda t: distinct(t.x) * r2(t.y, t.x), 3, 12, **ALL),
    "columns/indicator": case(lambda t: distinct(t.x), 2, 2, **ALL),
    "columns/count": case(lambda t: whole(t.x) * skew(t.x[:, 0]), 1, INF, **ALL),
    "columns/mostly_zero": case(lambda t: (t.x == 0).mean(), 0.3, 0.9, **ALL),
    "columns/warped": case(lambda t: abs(skew(t.x[:, 0])), 0.7, INF, **ALL),
    "columns/rounded": case(lambda t: commonest(t.x), 0.04, 0.3, **ALL),
    "defect/outliers": case(lambda t: np.abs(t.x).max(), 8, INF, features=[6, 6]),
    "defect/constant": case(lambda t: (t.x.std(0) == 0).sum(), 1, 1, features=[6, 6]),
    "defect/duplicate_rows": case(
        lambda t: 1 - len(np.unique(np.c_[t.x, t.y], axis=0)) / 500, 0.03, 0.4
    ),
    "defect/near_copies": case(close_but_distinct, 0.2, 1, features=[12, 12]),
}


@pytest.mark.parametrize("component", CASES)
def test_component_does_what_its_name_says(component):
    axis, name = component.split("/")
    statistic, low, high, control, changes = CASES[component]
    always = {f"{axis}__weight": 1.0}
    own = {axis: name} | always | changes
    others = {key: value for key, value in changes.items() if not key.startswith(f"{axis}__")}
    with_it = [statistic(t) for t in tables(own)]
    without = [statistic(t) for t in tables(others | ({axis: control} if control else {}))]
    assert low <= np.median(with_it) <= high
    assert not low <= np.median(without) <= high
    assert mannwhitneyu(with_it, without).pvalue < 0.01


def test_every_component_has_a_name_a_function_a_file_and_a_case():
    names = [f"{axis}/{name}" for axis, listed in COMPONENT_NAMES.items() for name in listed]
    functions = {
        f"{axis}/{name}"
        for axis, module in MODULES.items()
        for name, function in getmembers(module, isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    }
    files = {f"{file.parent.name}/{file.stem}" for file in CONFIGS.glob("prior/*/*.yaml")}
    assert sorted(names) == sorted(functions) == sorted(files) == sorted(CASES)
