"""The `shift` axis: query rows that lie away from the context, under an unchanged mechanism.

A component moves the query rows' standardised latent values in place, before the columns are
shaped and the target reads them. `distance` is in standard deviations.
"""

import numpy as np

from mini_tabpfn.data.scm.config import Range
from mini_tabpfn.data.scm.draw import Array, Draw


def none(draw: Draw, query_LQ: Array) -> None:
    """Context and query rows come from one distribution."""


def translated(draw: Draw, query_LQ: Array, *, distance: Range) -> None:
    """Every variable moves up or down by the distance."""
    query_LQ += draw.uniform(*distance) * np.sign(draw.normal(len(query_LQ), 1))


def extrapolated(draw: Draw, query_LQ: Array, *, distance: Range) -> None:
    """The rows spread outwards, to a standard deviation of 1 + distance."""
    query_LQ *= 1 + draw.uniform(*distance)
