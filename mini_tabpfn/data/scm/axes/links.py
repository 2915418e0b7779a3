"""The `link` axis: how the target is tied to the features. A component builds the whole table."""

import math

import numpy as np

from mini_tabpfn.data.scm.axes import graphs
from mini_tabpfn.data.scm.axes.targets import Score
from mini_tabpfn.data.scm.config import Range
from mini_tabpfn.data.scm.draw import Array, Draw
from mini_tabpfn.data.scm.latent_table import (
    LatentTable,
    evaluate,
    evaluate_unshifted,
    mechanism,
    random_root,
)

Labelled = tuple[LatentTable, Array]  # the features, and the target of each row


def _transformed(draw: Draw, table: LatentTable) -> LatentTable:
    """Apply the `columns` axis to the table in place, and return the table."""
    draw.apply_each("columns", table)
    return table


def _target(draw: Draw, signal: Score) -> Array:
    """Turn the scores signal + noise_scale noise into targets, by the task's `target` component."""

    def score(width: int) -> Array:
        signal_WN = signal(width)
        return signal_WN + draw.noise_scale * draw.noise(draw, signal_WN)

    return draw.pick("target", draw.shape.target)(draw, score)


def _inputs(draw: Draw, table: LatentTable, n_candidates: int) -> Array:
    """Choose the latent values that the target reads, most important first, as its parents."""
    candidates = table.relevant_L[:n_candidates].nonzero()[0]
    draw.rng.shuffle(candidates[: table.relevant_L[: table.n_features].sum()])  # hidden ones last
    n_inputs = math.ceil(len(candidates) * draw.log_uniform(*draw.config.relevant))
    inputs = candidates[: max(2, n_inputs)]
    table.parents[-1] = sorted(set(table.node_L[inputs].tolist()))
    return inputs


def _effect_of(draw: Draw, table: LatentTable, x_DN: Array) -> Labelled:
    """Make the target a random function of these inputs."""
    return table, _target(draw, lambda width: mechanism(draw, x_DN, width))


def _effect_with_field(draw: Draw, table: LatentTable, field_HN: Array) -> Labelled:
    """Make the target a function of the columns plus a random mix of hidden influences."""
    x_DN = table.effect_PN[_inputs(draw, table, table.n_features)]

    def signal(width: int) -> Array:
        field_WN = draw.standardize(draw.normal(width, len(field_HN)) @ field_HN)
        effect_WN = mechanism(draw, x_DN, width)
        return draw.standardize(effect_WN + draw.log_uniform(0.5, 3) * field_WN)

    return table, _target(draw, signal)


def parents(draw: Draw) -> Labelled:
    """The target is the graph's last node: an effect of its parents, observed or hidden."""
    table = _transformed(draw, evaluate(draw))
    inputs = [i for i, node in enumerate(table.node_L.tolist()) if node in table.parents[-1]]
    return _effect_of(draw, table, table.latent_LN[inputs])


def observed(draw: Draw) -> Labelled:
    """An effect of the columns as they are recorded: the category, not the value behind it."""
    table = _transformed(draw, evaluate(draw))
    return _effect_of(draw, table, table.effect_PN[_inputs(draw, table, table.n_features)])


def latent(draw: Draw) -> Labelled:
    """An effect of the values behind the columns, and less so of hidden ones."""
    table = _transformed(draw, evaluate(draw))
    return _effect_of(draw, table, table.latent_LN[_inputs(draw, table, len(table.node_L))])


def cause(draw: Draw, *, clusters: Range) -> Labelled:
    """The target comes first, and causes the root nodes."""
    y_N = draw.pick("target", draw.shape.target)(draw, draw.normal_rows)

    def root(draw: Draw, width: int) -> Array:
        if draw.n_classes:
            return _class_clusters(draw, y_N, width, draw.count(*clusters))
        y_1N = draw.standardize(y_N[None].astype(np.float32))
        noisy_1N = y_1N + draw.noise_scale * draw.noise(draw, y_1N)
        signal_WN, scale = mechanism(draw, noisy_1N, width), draw.log_uniform(0.2, 2)
        return signal_WN + scale * draw.standardize(random_root(draw, width))

    table = _transformed(draw, evaluate(draw, root))
    table.parents = [own or [len(table.parents) - 1] for own in table.parents[:-1]] + [[]]
    return table, y_N


def _class_clusters(draw: Draw, y_N: Array, width: int, per_class: int) -> Array:
    """Draw rows from a few clusters per class, each with its own mean and covariance."""
    n_clusters = draw.n_classes * per_class
    cluster_N = y_N * per_class + draw.category_rows(draw.importance(per_class))
    importance_W1 = draw.importance(width)[:, None]
    importance_W1 *= min(width, 2 + n_clusters) ** 0.5 / np.linalg.norm(importance_W1)
    centre_WN = (importance_W1 * draw.normal(width, n_clusters))[:, cluster_N]

    heterogeneity = draw.uniform(0, 0.7)
    std_WK = np.exp(heterogeneity * importance_W1.clip(0, 1) * draw.normal(width, n_clusters))
    loading_WK = heterogeneity * importance_W1 * draw.normal(width, n_clusters)
    within_WN = std_WK[:, cluster_N] * draw.noise(draw, centre_WN)
    within_WN += loading_WK[:, cluster_N] * draw.normal_rows(1)
    x_WN = centre_WN + 1.8 * draw.noise_scale**0.5 * within_WN
    if draw.chance(0.5):
        x_WN += draw.log_uniform(0.1, 1) * draw.normal(width, width) @ x_WN / width**0.5
    if width > 2 and draw.chance(0.5):  # the classes then differ in directions of low variance
        n_factors = draw.count(1, min(width // 3, 5))
        loading_WH = draw.log_uniform(0.5, 5) * draw.normal(width, n_factors)
        x_WN += loading_WH @ draw.normal_rows(n_factors)
    return x_WN


def spatial(draw: Draw, *, places: Range) -> Labelled:
    """The first two columns are coordinates, and the target varies smoothly over that map.

    Bumps 1 / (1 + distance^2 / radius^2) of many radii move the target and the other columns. A
    shift moves the coordinates like any column, and the target reads the map at the new position.
    """
    table, shift, n_places = evaluate_unshifted(draw), draw.pick("shift"), draw.count(*places)
    n_axes = min(2, table.n_features)
    place_AH = draw.between(-1.7, 1.7, n_axes, n_places)
    scatter_AN = draw.log_uniform(0.1, 0.8) * draw.normal_rows(n_axes)
    position_AN = place_AH[:, draw.category_rows(draw.importance(n_places) ** 0.5)] + scatter_AN
    centre_AH1 = draw.calibration(position_AN)[:, :n_places, None]
    radius_H1 = np.exp(draw.between(-1.8, 0.3, centre_AH1.shape[1], 1))

    def bumps(position_AN: Array) -> Array:
        return 1 / (1 + ((position_AN[:, None] - centre_AH1) ** 2).sum(0) / radius_H1**2)

    bump_HN = bumps(position_AN)
    regional_LN = draw.standardize(draw.normal(len(table.node_L), len(bump_HN)) @ bump_HN)
    latent_LN = draw.standardize(table.latent_LN + draw.uniform(0, 0.8) * regional_LN)

    standard_AN = draw.standardize(position_AN)
    moved_DN = np.concatenate((standard_AN, latent_LN))
    shift(draw, moved_DN[:, -draw.shape.n_query :])
    std_A1 = draw.calibration(position_AN).std(1, keepdims=True)
    position_AN = position_AN + std_A1 * (moved_DN[:n_axes] - standard_AN)
    table = _with_coordinates(draw, table, moved_DN[n_axes:], position_AN)
    return _effect_with_field(draw, table, bumps(position_AN))


def temporal(draw: Draw, *, memory: Range, forecast: float) -> Labelled:
    """Rows are time steps, and the first column is the time.

    The latent values follow a vector autoregression, state[t] = T state[t - 1] + z[t], with
    T = memory (0.9 I + 0.1 R) for a random permutation matrix R. The target also follows a season,
    a hidden drift and one value of the step before. With probability `forecast` the query rows are
    the last ones; otherwise the rows are shuffled. A shift moves the query rows' finished values,
    so it neither builds up nor reaches later steps. It leaves their time, which orders the rows.
    """
    table, decay = evaluate_unshifted(draw), min(draw.uniform(*memory), 0.999)
    state_LN = np.concatenate((table.latent_LN, draw.normal_rows(1)))
    identity_LL = np.eye(len(state_LN), dtype=np.float32)
    transition_LL = decay * (0.9 * identity_LL + 0.1 * draw.rng.permutation(identity_LL))
    histories = np.split(state_LN, [draw.n_calibration], axis=1)  # views: two separate histories
    for history_LN in histories:
        lag, power_LL = 1, transition_LL
        while decay**lag > 0.01:  # state[t] += transition @ state[t - 1], by doubling the lag
            history_LN[:, lag:] += power_LL @ history_LN[:, :-lag]
            lag, power_LL = 2 * lag, power_LL @ power_LL
    state_LN = draw.standardize(state_LN)
    time_N = np.concatenate([np.linspace(0, 1, h.shape[1], dtype=np.float32) for h in histories])
    season_N = np.sin(2 * np.pi * (draw.log_uniform(1.5, 12) * time_N + draw.uniform(0, 1)))
    lagged_N = np.concatenate([np.append(h[-2, 0], h[-2, :-1]) for h in histories])
    field_HN = draw.standardize(np.stack((season_N, state_LN[-1], lagged_N)))

    # The rows take their final order before anything else is computed from them.
    order_N = np.arange(draw.n_rows)
    if not draw.chance(forecast):
        draw.row_rng.shuffle(order_N[draw.n_calibration :])
    latent_LN = state_LN[:-1].take(order_N, axis=1)
    draw.pick("shift")(draw, latent_LN[:, -draw.shape.n_query :])
    table = _with_coordinates(draw, table, latent_LN, time_N[None, order_N])
    return _effect_with_field(draw, table, field_HN[:, order_N])


def _with_coordinates(
    draw: Draw, table: LatentTable, latent_LN: Array, position_AN: Array
) -> LatentTable:
    """Rebuild the table over new latent values, with exact coordinates in its first columns."""
    table = _transformed(
        draw, LatentTable(table.parents, table.node_L, latent_LN, table.n_features)
    )
    first = slice(len(position_AN))
    table.observed_PN[first] = table.effect_PN[first] = draw.standardize(position_AN)
    table.nominal_P[first] = False
    return table


def gaussian_linear(draw: Draw) -> Labelled:
    """The score is w.x + noise, with x ~ N(0, I), w ~ N(0, I / P) and nothing standardised.

    It ignores the graph, root and function axes, so that the Bayes predictor is known exactly.
    """
    size = draw.shape.n_features
    x_PN = draw.normal_rows(size)
    draw.pick("shift")(draw, x_PN[:, -draw.shape.n_query :])
    draw.drawn += [("graph", "independent"), ("function", "linear")]
    table = LatentTable(graphs.independent(draw, size + 1), np.arange(size), x_PN, size)
    draw.apply_each("columns", table)
    return table, _target(draw, lambda width: draw.normal(width, size) / size**0.5 @ x_PN)
