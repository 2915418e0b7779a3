"""What a checkpoint holds, and which files are refused."""

import os
import pickle
from dataclasses import replace

import pytest
import torch

from mini_tabpfn.errors import UserError
from mini_tabpfn.training.checkpoint import BUNDLED, FORMAT_VERSION, load_checkpoint, load_network


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.fixture
def stored(trained_run):
    return torch.load(trained_run / "checkpoints/last.pt", weights_only=True)


def test_a_checkpoint_holds_all_that_made_it(stored):
    assert (stored["format_version"], stored["step"]) == (FORMAT_VERSION, 12)
    assert (stored["torch_version"], stored["optimizer"]["count"]) == (torch.__version__, 12)
    assert stored["config"].keys() == {"model", "prior", "seed", "train"}
    assert {"weights", "source_commit", "device", "prior_version"} < stored.keys()
    assert (stored["model_kind"], stored["task_source"]) == ("ridge", "scm")


def test_without_optimiser_state_it_loads_but_does_not_resume(mtp, trained_run, tmp_path):
    checkpoint, path = load_checkpoint(trained_run), tmp_path / "model.pt"
    replace(checkpoint, optimizer=None, progress=None).save(path)
    torch.testing.assert_close(load_network(path).state_dict(), checkpoint.weights, rtol=0, atol=0)
    assert "no optimiser state" in mtp.refuses("train", "experiment=debug", f"resume={path}")


@pytest.mark.parametrize("fault", ["cut", "empty", "pickle", "torch pickle", "tensor", "newer"])
def test_a_broken_checkpoint_is_refused_and_runs_no_code(mtp, trained_run, stored, tmp_path, fault):
    path, marker = tmp_path / "model.pt", tmp_path / "marker"
    whole = (trained_run / "checkpoints/last.pt").read_bytes()
    {
        "cut": lambda: path.write_bytes(whole[: len(whole) // 2]),
        "empty": path.touch,
        "pickle": lambda: path.write_bytes(pickle.dumps(MakesAFolder(marker))),
        "torch pickle": lambda: torch.save(stored | {"step": MakesAFolder(marker)}, path),
        "tensor": lambda: torch.save(torch.zeros(3), path),
        "newer": lambda: torch.save(stored | {"format_version": FORMAT_VERSION + 1}, path),
    }[fault]()
    line = mtp.refuses("train", "experiment=debug", f"resume={path}")
    assert ("upgrade" if fault == "newer" else "damaged") in line
    assert not marker.exists()


def test_weights_of_another_network_are_refused(stored, tmp_path):
    stored["weights"].popitem()
    torch.save(stored, tmp_path / "model.pt")
    with pytest.raises(UserError, match="do not fit"):
        load_network(tmp_path / "model.pt")


def test_an_unknown_kind_of_model_is_refused(stored, tmp_path):
    torch.save(stored | {"model_kind": "forest"}, tmp_path / "model.pt")
    with pytest.raises(UserError, match="no forest model"):
        load_network(tmp_path / "model.pt")


def test_the_bundled_model_needs_no_upgrade():
    assert torch.load(BUNDLED, weights_only=True)["format_version"] == FORMAT_VERSION
