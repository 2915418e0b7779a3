"""Writing run folders, finding them, and telling their settings apart."""

import csv
from concurrent.futures import ThreadPoolExecutor

import pytest

from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.folder import Run, RunFolder, latest_training_run, list_runs
from mini_tabpfn.run_folders.settings import differing_settings
from mini_tabpfn.tables.digests import sha256


def test_runs_that_start_at_once_get_a_folder_each(tmp_path):
    with ThreadPoolExecutor(6) as pool:
        paths = set(pool.map(lambda _: RunFolder(tmp_path, "train", {}, []).path, range(6)))
    assert len(paths) == 6
    assert [run.status for run in list_runs(tmp_path)] == ["running"] * 6


def test_a_folder_records_metrics_its_checkpoint_and_a_failure(tmp_path):
    best = tmp_path / "best.pt"
    best.write_bytes(b"weights")
    with pytest.raises(OSError), RunFolder(tmp_path, "x", {}, []) as folder:
        folder.log({"a": -1})
        folder.log({"a": 2, "=b": "=1+1"})
        with (folder.path / "metrics.csv").open() as file:
            assert list(csv.reader(file)) == [["a", "'=b"], ["-1", ""], ["2", "'=1+1"]]
        assert folder.copy_checkpoint(best).read_bytes() == best.read_bytes()
        raise OSError("disk full")
    manifest = Run.read(folder.path).manifest
    assert (manifest["status"], manifest["error"]) == ("failed", "OSError: disk full")
    assert manifest["checkpoint"]["sha256"] == sha256(best)


def test_the_latest_run_is_a_finished_training_run(tmp_path):
    with pytest.raises(UserError, match="no finished training run"):
        latest_training_run(tmp_path)
    folders = [RunFolder(tmp_path, command, {}, []) for command in ["train"] * 4 + ["sample"]]
    for folder in (*folders[:2], folders[4]):
        folder.record(status="finished")
    (folders[3].path / "manifest.json").write_text("{")
    assert latest_training_run(tmp_path).path == folders[1].path
    assert Run.read(folders[3].path).status == "damaged"


def test_a_preset_is_one_difference_and_hides_no_other():
    def config(name, depth, width, graph):
        model = {"name": name, "depth": depth, "width": width}
        return {"model": model, "prior": {"name": "p", "graph": {graph: {"weight": len(graph)}}}}

    configs = [config("a", 1, 8, "chain"), config("b", 2, 8, "star"), config("b", 2, 9, "star")]
    assert differing_settings(configs)[2] == {
        "model": "b",
        "model.width": "9",
        "prior.graph": "star",
    }
    assert differing_settings(configs[:1]) == [{}]
