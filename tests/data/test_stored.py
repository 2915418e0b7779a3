"""Saved episodes come back as they were, and other files are refused."""

import pytest
import torch
from priors import make_prior

from mini_tabpfn.data.stored import load_episodes, save_episodes
from mini_tabpfn.errors import UserError


def test_episodes_and_specs_come_back(tmp_path):
    prior = make_prior(missing=[0.2, 0.2])
    tasks = [prior.draw("train", task_id) for task_id in range(0, 16, 4)]
    save_episodes(tmp_path / "e.pt", [t.episode for t in tasks], [t.spec for t in tasks])
    episodes, specs = load_episodes(tmp_path / "e.pt")
    assert specs == [task.spec for task in tasks]
    for episode, task in zip(episodes, tasks, strict=True):
        loaded, drawn = (dict(vars(e), task_kind=None) for e in (episode, task.episode))
        torch.testing.assert_close(loaded, drawn, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [({"format_version": 2}, "upgrade"), ({"format_version": 1}, "readable"), (print, "readable")],
)
def test_another_file_is_refused(tmp_path, content, message):
    torch.save(content, tmp_path / "e.pt")
    with pytest.raises(UserError, match=message):
        load_episodes(tmp_path / "e.pt")
