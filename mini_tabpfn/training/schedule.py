"""The learning rate: a short warm-up, a plateau, then a straight line down to zero.

Until the plateau ends, the rate does not depend on the length of the run. A run with a time budget
measures its speed up to that point and only then fixes its number of steps. So it needs no trial
steps, and a run that is given that number of steps repeats it bit for bit.
"""

import math

from mini_tabpfn.training.config import TrainConfig


def learning_rate(config: TrainConfig, step: int, steps: int | None) -> float:
    """Return peak min(1, (step + 1) / warmup_steps, (steps - step) / (decay_share steps)).

    `step` counts the finished steps. `steps` is None while the run's length is still open, and the
    last term is then left out.
    """
    factors = [1.0, (step + 1) / max(config.warmup_steps, 1)]
    if steps is not None and config.decay_share > 0:
        factors.append((steps - step) / (config.decay_share * steps))
    return config.learning_rate * min(factors)


def fix_steps(config: TrainConfig, step: int, steps_that_fit: float) -> int | None:
    """Return the length of a timed run, or None if the next step would still be on the plateau.

    For example, if 1,000 steps fit and `decay_share` is 0.6, the length stays open up to step 399.
    """
    plateau_share = 1 - config.decay_share
    if step + 1 <= plateau_share * steps_that_fit:
        return None
    # Never so few that a step already taken would have had a lower rate, or have been the last.
    return max(round(steps_that_fit), math.ceil(step / plateau_share), step + 1)
