"""What the commands do with users' files and disks: rows are accounted for, and nothing is lost."""

import errno
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.folder import Run, RunFolder
from mini_tabpfn.training import memory
from mini_tabpfn.training.checkpoint import BUNDLED, load_checkpoint

TABLE = "shop,x,y\n" + "".join(
    f"{'ab'[i % 2]},{i * 7 % 30},{2.5 * (i * 7 % 30)}\n" for i in range(30)
)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data.csv").write_text(TABLE)
    return tmp_path / "data.csv"


@pytest.fixture
def predict(data):
    return ["predict", f"train={data}", f"test={data}", "target=y", "n_estimators=1"]


def test_both_commands_count_the_rows_that_they_leave_out(mtp, data, predict):
    data.write_text(f"{TABLE}Total,435,1087.5\n\nSource: registry 2024\n")
    predicted = mtp(*predict)
    assert len(pd.read_csv(predicted.folder / "predictions.csv")) == 30
    for result in (predicted, mtp("compare", f"data={data}", "target=y", "models=linear")):
        for shown in (result.out, (result.folder / "report.md").read_text()):
            assert shown.count("1 row of totals (line 32)") == 1
            assert shown.count("1 row of notes (line 34)") == 1


def test_out_replaces_a_file_only_on_request(mtp, predict, tmp_path):
    (out := tmp_path / "out.csv").write_text("kept")
    assert "overwrite=true" in mtp.refuses(*predict, f"out={out}")
    assert "writable folder" in mtp.refuses(*predict, f"out={out}/a.csv")
    assert "2 jobs" in mtp.refuses(*predict, "-m", "seed=0,1", f"out={out}", "overwrite=true")
    assert out.read_text() == "kept"
    assert mtp(*predict, f"out={out}", "overwrite=true").status == 0
    assert len(pd.read_csv(out)) == 30


def test_finish_does_not_mind_the_outputs_of_finished_jobs(mtp, predict, tmp_path):
    sweep = [*predict, "-m", f"out={tmp_path}/a.csv"]
    assert mtp(*sweep).status == 0
    assert "Every job of this sweep has finished" in mtp(*sweep, "--finish").out


def test_a_run_keeps_a_copy_of_its_checkpoint_and_refuses_a_changed_one(mtp, predict, tmp_path):
    source = Path(shutil.copyfile(BUNDLED, tmp_path / "mine.pt"))
    run = mtp(*predict, f"run={source}").folder
    source.write_bytes(b"other weights")
    assert (run / "checkpoints/model.pt").read_bytes() == BUNDLED.read_bytes()
    replace(load_checkpoint(run), step=1).save(run / "checkpoints/model.pt")
    assert "has changed" in mtp.refuses(*predict, f"run={run}")


def test_a_saved_model_that_was_replaced_is_refused(mtp, data):
    runs = [
        mtp("compare", f"data={data}", "target=y", "models=linear", f"seed={seed}").folder
        for seed in (0, 1)
    ]
    shutil.copyfile(*(run / "checkpoints/model.skops" for run in runs))
    assert "has changed" in mtp.refuses("predict", f"run={runs[1]}", f"test={data}")


def test_a_flipped_bit_in_the_weights_is_refused(tmp_path):
    content = bytearray(BUNDLED.read_bytes())
    largest = max(load_checkpoint().weights.values(), key=lambda tensor: tensor.numel())
    content[content.index(largest.numpy().tobytes())] ^= 1
    (tmp_path / "model.pt").write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        load_checkpoint(tmp_path / "model.pt")


def no_space(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_full_disk_leaves_a_failed_manifest_and_the_finished_work(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="No space"), RunFolder(tmp_path, "x", {}, []) as folder:
        folder.log({"score": 1})
        monkeypatch.setattr(Path, "write_text", no_space)
        folder.record(step=1)
    assert Run.read(folder.path).status == "failed"
    assert (folder.path / "metrics.csv").read_text().split() == ["score", "1"]
    with pytest.raises(UserError, match="No space"):
        RunFolder(tmp_path, "x", {}, [])
    assert list(tmp_path.iterdir()) == [folder.path]


def test_predictions_survive_a_full_disk_under_out(mtp, predict, tmp_path, monkeypatch):
    monkeypatch.setattr("mini_tabpfn.cli.commands.predict.copy_file", no_space)
    result = mtp(*predict, f"out={tmp_path}/out.csv")
    (folder,), (line,) = result.folders, result.err.splitlines()
    assert (result.status, Run.read(folder).status) == (2, "failed")
    assert len(pd.read_csv(line.partition("the predictions are in ")[2])) == 30


@pytest.mark.parametrize(
    "word",
    [
        "model.width=100000",
        "prior.context_rows=[50000,50000]",
        "train.batch_size=1000000000",
        "train.validation_tasks=1000000000",
        "workers=100000",
    ],
)
def test_settings_that_cannot_fit_in_memory_are_refused(mtp, word, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 16e9)
    assert f"lower {word.partition('=')[0]}" in mtp.refuses("train", "experiment=debug", word)


def test_too_many_estimators_are_refused(mtp, predict):
    assert "1 to 1,000" in mtp.refuses(*predict, "n_estimators=100000000")


def test_a_closed_ascii_pipe_does_not_stop_a_command(data, predict, tmp_path):
    data.write_text(TABLE.replace("y", "价格"), encoding="utf-8")
    words = [*predict, "target=价格", f"runs_dir={tmp_path}/runs", f"out={tmp_path}/out.csv"]
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        done = subprocess.run(
            [sys.executable, "-m", "mini_tabpfn", *words],
            stdout=pipe,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONIOENCODING": "ascii"},
        )
    assert (done.returncode, done.stderr) == (0, b"")
    assert "价格" in pd.read_csv(tmp_path / "out.csv")
