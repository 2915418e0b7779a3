"""How a winner is chosen among trials."""

import math

import pytest

from mini_tabpfn.errors import UserError
from mini_tabpfn.evaluation.selection.search import Trial, choose


def trial(name, **scores):
    return Trial(name, {}, None, validation=scores)


def test_a_tie_goes_to_the_simpler_model_and_an_unlisted_one_cannot_win():
    trials = [trial("mean", mae=0.5), trial("linear", mae=1.0), trial("mlp", mae=1 - 1e-12)]
    best, chosen = choose(trials, ["linear", "mlp"], "mae")
    assert chosen.name == "linear" and list(best) == ["mean", "linear", "mlp"]


def test_a_higher_auc_wins_and_nan_loses():
    trials = [trial("linear", auc=value) for value in (math.nan, 0.6, 0.9, 0.7)]
    assert choose(trials, ["linear"], "auc")[1] is trials[2]


def test_if_every_candidate_fails_the_cause_is_named():
    trials = [trial("mean", mae=1.0), Trial("mlp", {}, None, failure="out of memory")]
    with pytest.raises(UserError, match="out of memory"):
        choose(trials, ["mlp"], "mae")
