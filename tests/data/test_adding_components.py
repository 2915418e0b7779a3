"""The steps of docs/prior.md add a component, and a config is checked without numpy."""

import re
import shutil
import subprocess
import sys

import pytest
import yaml
from priors import make_prior, preset

from mini_tabpfn.data.scm import config
from mini_tabpfn.data.scm.axes import functions
from mini_tabpfn.data.scm.component_names import COMPONENT_NAMES
from mini_tabpfn.errors import UserError
from mini_tabpfn.paths import CONFIGS, PACKAGE


@pytest.fixture
def sawtooth_file(tmp_path, monkeypatch):
    """Follow the docs' three steps, on a copy of the configs."""
    page = (PACKAGE.parent / "docs/prior.md").read_text().partition("## Add a component")[2]
    code, entry = (re.search(f"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("python", "yaml"))
    namespace = dict(vars(functions))
    exec(code, namespace)
    monkeypatch.setattr(functions, "sawtooth", namespace["sawtooth"], raising=False)
    file = shutil.copytree(CONFIGS, tmp_path / "configs") / "prior/function/sawtooth.yaml"
    file.write_text(entry)
    monkeypatch.setattr(config, "CONFIGS", tmp_path / "configs")
    monkeypatch.setitem(COMPONENT_NAMES, "function", [*COMPONENT_NAMES["function"], "sawtooth"])
    yield file
    config._yaml_entry.cache_clear()


def test_the_component_that_the_docs_add_is_drawn(mtp, sawtooth_file):
    words = ("prior=linear_chain", "prior/function=sawtooth", "n_tasks=1")
    folder = mtp("sample", *words, "--config-dir", sawtooth_file.parents[2]).folder
    assert ",sawtooth," in (folder / "metrics.csv").read_text()


@pytest.mark.parametrize(
    ("settings", "message"), [({"teeth": 2}, "bad range"), ({}, "teeth is missing")]
)
def test_a_file_that_does_not_fit_its_function_is_refused(sawtooth_file, settings, message):
    sawtooth_file.write_text(yaml.safe_dump({"sawtooth": {"weight": 1, **settings}}))
    with pytest.raises(UserError, match=message):
        make_prior(function="sawtooth")


def test_the_order_of_a_config_does_not_change_the_tasks():
    backwards = dict(reversed(preset("default").function.items()))
    priors = make_prior("default"), make_prior("default", function=backwards)
    one, other = ([prior.draw("train", i).components for i in range(8)] for prior in priors)
    assert one == other


def test_a_bad_prior_is_refused_without_numpy_or_torch():
    script = f"""
import sys
from mini_tabpfn.data.scm.config import PriorConfig
try:
    PriorConfig(**{vars(preset("default")) | {"function": {"mlp": {"weight": 1, "units": 3}}}})
except Exception as error:
    print(error, "numpy" in sys.modules, "torch" in sys.modules)
"""
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "prior.function.mlp.gain is missing" in out and out.endswith("False False\n")


def test_a_bad_prior_in_the_last_job_stops_a_sweep_before_its_first(mtp):
    words = ("prior=linear_chain", "n_tasks=1", "-m", "prior.graph.chain.weight=1,0")
    assert "weight above 0" in mtp.refuses("sample", *words)
