"""Dispatch, configs, run folders and sweeps."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hydra.types import RunMode
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mini_tabpfn.cli.compose import Composer
from mini_tabpfn.cli.main import COMMANDS, main
from mini_tabpfn.paths import CONFIGS
from mini_tabpfn.run_folders.folder import Run

REQUIRED = {
    "predict": ["train=a.csv", "target=y"],
    "compare": ["data=a.csv", "target=y"],
}


def options(group):
    return sorted(path.stem for path in (CONFIGS / group).glob("*.yaml"))


def compose(command, *words):
    return Composer(command).config(words)


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from mini_tabpfn.cli.main import COMMANDS, main\n"
        "assert main(['--help']) == 0 and 'hydra' not in sys.modules\n"
        "assert not any(main([command, '--help']) for command in COMMANDS)\n"
        "assert not {'torch', 'pandas', 'sklearn', 'matplotlib'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "prior/graph: " in done.stdout
    assert all(f"mtp {command}: " in done.stdout for command in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_composes(command):
    assert compose(command, *REQUIRED.get(command, [])).runs_dir == Path("runs")


@pytest.mark.parametrize("group", ["prior", "model"])
def test_every_preset_composes(group):
    needs = {"custom": "_target_=lab.custom", "stored": "path=a", "tables": "path=a"}
    for name in options(group):
        words = [f"{group}={name}"] + ([f"{group}.{needs[name]}"] if name in needs else [])
        assert getattr(compose("train", "experiment=debug", *words), group).name == name


def test_every_component_composes():
    axes = {path.name: options(f"prior/{path.name}") for path in CONFIGS.glob("prior/*/")}
    prior = compose("train", *(f"prior/{axis}=[{','.join(axes[axis])}]" for axis in axes)).prior
    assert {axis: sorted(getattr(prior, axis)) for axis in axes} == axes


@pytest.mark.parametrize("name", options("experiment"))
def test_every_experiment_composes(name):
    composer, words = Composer("train"), [f"experiment={name}"]
    for job in composer.expand(composer.compose(words, RunMode.MULTIRUN), words):
        assert composer.config(job).train.steps > 0


@pytest.mark.parametrize("name", options("hydra/launcher"))
def test_every_launcher_composes(name):
    composed = Composer("train").compose(["experiment=debug", f"hydra/launcher={name}"])
    assert composed.hydra.launcher._target_.startswith("hydra_plugins.")


def test_the_run_seed_derives_only_the_seeds_that_are_not_set():
    first, second = (
        compose("train", "experiment=debug", f"seed.run={run}", "seed.task=0").seed
        for run in (0, 1)
    )
    assert first.task == second.task == 0
    assert first.episode != second.episode and first.model != second.model


@pytest.fixture(scope="module")
def predict():
    composer = Composer("predict")
    return composer, composer.compose(["target=${x}", "train=[a"])


@given(st.text(min_size=1))
@example("${x}")
@example("a,b")
@example("[usd]")
@example("1.50")
@example("=1+1")
@example("null")
@example("???")
@example("~价格 'q' \\")
@settings(derandomize=True, deadline=None, max_examples=10, database=None)
def test_any_text_works_as_a_column_name_or_a_path(predict, text):
    words = [f"target={text}", f"train=folder/{text}"]
    composer, composed = predict
    config = composer.check(composed, words)
    assert (config.target, config.train) == (text, Path(f"folder/{text}"))


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        ("model.widht=3", "did you mean model.width?"),
        ("+model.widht=3", "did you mean model.width?"),
        ("prior/graph=chian", "choose from chain"),
        ("+prior.graph.chian.weight=1", "chian"),
        ("model=huge", "choose from custom, plain, ridge"),
        ("prior.features=[9,2]", "bad range"),
        ("train.steps=many", "train.steps"),
        ("train.steps=0", "above 0"),
        ("train.minutes=nan", "above 0"),
        ("train.optimizer=sgd", "muon or adamw"),
        ("train.steps=1,2", "add -m"),
        ("model.layers=[column,ridge],[ridge]", "add -m"),
        ("-m train.steps=1,0", "above 0"),
        ("-m seed.run=range(0)", "no jobs"),
        ("-m seed.run=interval(0,1)", "CHOICE and RANGE"),
        ("train.steps=[", "key=value"),
        ("train.steps=${nothing}", "nothing"),
        ("train=3", "a section"),
        ("steps", "key=value"),
        ("--fast", "--fast"),
        ("device=abacus", "choose from auto, cpu"),
        ("threads=0", "1 or more"),
        ("resume=nowhere", "does not exist"),
        ("--config-dir nowhere", "not a folder"),
        ("--finish", "without --finish"),
    ],
)
def test_a_mistake_gets_one_line_and_no_folder(mtp, words, answer):
    assert answer in mtp.refuses("train", "experiment=debug", *words.split())


def test_an_unknown_command_names_the_known_ones():
    command = [sys.executable, "-m", "mini_tabpfn", "tran"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "eval-ood" in done.stderr


def test_a_runs_dir_that_is_a_file_is_refused(mtp):
    mtp.runs_dir.touch()
    assert "runs_dir=" in mtp.refuses("train", "experiment=debug")


def test_a_users_yaml_wins_over_a_built_in_of_the_same_name(tmp_path, capsys):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/ridge.yaml").write_text("width: 48")
    assert main(["train", "prior=linear_chain", "--config-dir", str(tmp_path), "--cfg"]) == 0
    assert "width: 48" in capsys.readouterr().out


def test_cfg_shows_every_job_of_a_sweep(mtp):
    result = mtp("train", "-m", "experiment=debug", "train.steps=1,2", "--cfg")
    assert [job["train"]["steps"] for job in yaml.safe_load_all(result.out)] == [1, 2]
    assert result.folders == []


@pytest.mark.parametrize(
    ("word", "lists"),
    [
        ("model.layers=[column,ridge],[ridge]", [["column", "ridge"], ["ridge"]]),
        ('model.layers=["ridge"], [column, ridge]', [["ridge"], ["column", "ridge"]]),
        ("model.layers=[column,ridge]", [["column", "ridge"]]),
        ("model.layers=column,ridge", [["column", "ridge"]]),
    ],
)
def test_lists_in_brackets_are_swept(mtp, word, lists):
    result = mtp("train", "-m", "experiment=debug", word, "--cfg")
    assert [job["model"]["layers"] for job in yaml.safe_load_all(result.out)] == lists


def test_completion_offers_commands_keys_and_choices(monkeypatch, capsys):
    for line, offers in {
        "mtp eval-o": ["eval-ood"],
        "mtp train model.wi": ["model.width="],
        "mtp train seed.run=1 prior/graph=ch": ["chain"],
    }.items():
        monkeypatch.setenv("COMP_LINE", line)
        assert main(["--complete"]) == 0
        assert capsys.readouterr().out.split() == offers


def test_a_sweep_gives_complete_folders_and_nothing_else(mtp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    quick = ["experiment=debug", "train.steps=1", "train.monitor_tasks=0"]
    result = mtp("train", *quick, "prior/graph=chain,star", "-m", "prior/noise=gaussian,laplace")
    assert list(tmp_path.iterdir()) == [mtp.runs_dir]
    assert sorted(mtp.runs_dir.iterdir()) == result.folders
    manifests = [json.loads((path / "manifest.json").read_text()) for path in result.folders]
    priors = [manifest["config"]["prior"] for manifest in manifests]
    assert {(*prior["graph"], *prior["noise"]) for prior in priors} == {
        (graph, noise) for graph in ("chain", "star") for noise in ("gaussian", "laplace")
    }
    assert len({manifest["sweep_id"] for manifest in manifests}) == 1
    for path in result.folders:
        assert Run.read(path).status == "finished"
        for name in ("metrics.csv", "report.md", "checkpoints/best.pt", "checkpoints/last.pt"):
            assert (path / name).stat().st_size > 0
