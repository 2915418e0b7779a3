"""What is special to the Transformer. The tests of leakage and of symmetry cover it too."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from networks import CLASS_COUNTS, batch_of, episode_of, network_of, numbers, same
from torch.utils._python_dispatch import TorchDispatchMode

import mini_tabpfn
from mini_tabpfn import MiniTabPFNClassifier, MiniTabPFNRegressor
from mini_tabpfn.data.episode import Context, collate
from mini_tabpfn.models.transformer import network as transformer
from mini_tabpfn.training import memory
from mini_tabpfn.training.checkpoint import load_checkpoint
from mini_tabpfn.training.losses import task_losses

SMALL = ("experiment=debug", "model=transformer", "train.monitor_tasks=0", "threads=1")
every_kind = pytest.mark.parametrize("n_classes", CLASS_COUNTS)


@pytest.fixture(scope="module")
def run(session_mtp):
    return session_mtp()("train", *SMALL, "train.steps=50", "train.validate_every=50").folder


@pytest.fixture(scope="module")
def table():
    """A number that decides the target, one with missing cells, and a nominal column."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=400), "b": rng.normal(size=400)})
    X.loc[::5, "b"] = np.nan
    return X.assign(c=rng.choice(list("uvwxyz"), 400)), 1e3 + X["a"] + 0.2 * rng.normal(size=400)


def context_of(batch, weight_BC=None):
    return Context(batch.x_context, batch.y_context, batch.nominal, batch.n_classes, weight_BC)


def losses_of(folder):
    return pd.read_csv(folder / "metrics.csv")["validation_loss"].tolist()


def weights_of(folder):
    weights = load_checkpoint(folder / "checkpoints/last.pt").weights
    return torch.nn.utils.parameters_to_vector(weights.values())


def test_it_starts_at_chance_and_learns(run):
    untrained, batch = load_checkpoint(run).untrained_network(), batch_of(5)
    assert task_losses(untrained.predict(batch), batch).tolist() == pytest.approx([math.log(5)] * 2)
    first, last = losses_of(run)
    assert last < first - 0.5


@every_kind
def test_padding_is_masked_within_one_pass(n_classes):
    network, passes = network_of("transformer"), []
    network.row_label.register_forward_hook(lambda _, inputs, rows: passes.append(rows.shape))
    short = episode_of(n_classes, n_context=25)
    padded = numbers(network.predict(collate([short, episode_of(n_classes, seed=1)])))
    assert [(shape[0], shape[2]) for shape in passes] == [(2, 40)]
    assert same(padded[:1], numbers(network.predict(collate([short]))))


@every_kind
def test_a_row_counts_by_its_weight_at_any_scale(n_classes):
    network, batch = network_of("transformer"), batch_of(n_classes)
    for layer in network.columns:  # copies also make the context larger, which this would notice
        layer.points.weight.data[:, 0] = 0
    copies = torch.arange(40) % 3 + 1
    copied = replace(
        context_of(batch),
        x_BCP=batch.x_context.repeat_interleave(copies, 1),
        y_BC=batch.y_context.repeat_interleave(copies, 1),
    )
    contexts = copied, context_of(batch, 1e20 * copies.double().expand(2, -1)), context_of(batch)
    by_copies, by_weights, unweighted = (
        numbers(network.decode(network.encode(context), batch.x_query)) for context in contexts
    )
    assert same(by_copies, by_weights) and not same(by_weights, unweighted)


@every_kind
def test_chunks_change_no_answer(monkeypatch, n_classes):
    network, batch = network_of("transformer"), batch_of(n_classes)
    whole = numbers(network.predict(batch))
    monkeypatch.setattr(transformer, "CHUNK_TOKENS", 50)
    assert same(numbers(network.predict(batch)), whole)


def test_a_large_context_stores_neither_all_pairs_of_rows_nor_all_cell_tokens(monkeypatch):
    class Sizes(TorchDispatchMode):
        largest = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor):
                self.largest = max(self.largest, result.untyped_storage().nbytes())
            return result

    monkeypatch.setattr(transformer, "CHUNK_TOKENS", 1000)
    x = torch.randn(1, 1500, 20, generator=torch.Generator().manual_seed(0))
    context = Context(x, x[..., 0], torch.zeros(1, 20, dtype=torch.bool), None, x[..., 1].exp())
    network = network_of("transformer").float()
    with torch.no_grad(), Sizes() as sizes:
        network.decode(network.encode(context), x)
    assert x.nbytes < sizes.largest < x.nbytes * network.config.width / 4


def test_missing_cells_and_nominal_columns_are_told_apart():
    network, batch = network_of("transformer"), batch_of(2)
    mean = batch.x_context.nanmean(1, keepdim=True)
    filled = replace(batch, x_query=torch.where(batch.x_query.isnan(), mean, batch.x_query))
    numeric = replace(batch, nominal=torch.zeros_like(batch.nominal))
    for changed in (filled, numeric):
        assert (numbers(network.predict(changed)) - numbers(network.predict(batch))).max() > 1e-3


def test_the_attention_that_is_shown_is_the_attention_that_is_used():
    block, generator = network_of("transformer").icl[0], torch.Generator().manual_seed(0)
    tokens, rows, mask = (
        torch.randn(shape, generator=generator).double()
        for shape in ((2, 1, 5, 16), (2, 1, 7, 16), (2, 7))
    )
    block.gate.weight.data[:], read = 0, []
    block.out.register_forward_pre_hook(lambda _, inputs: read.extend(inputs))
    source = block.source(rows)
    block(tokens, source, mask)
    assert same(block.attention(tokens, source, mask) @ source[..., 16:], read[0])


def test_the_regressor_predicts_embeds_names_rows_and_is_saved(run, table, tmp_path):
    X, y = table
    model = MiniTabPFNRegressor(checkpoint=run).fit(X[:300], y[:300], np.arange(300) % 3)
    assert model.score(X[300:], y[300:]) > 0.6
    low, high = model.predict_quantiles(X[300:], [0.05, 0.95]).T
    assert np.mean((low < y[300:]) & (y[300:] < high)) > 0.7
    assert model.embed(X[300:]).shape == (100, 32)
    rows = model.influential_rows(X[300:301], 300)
    assert rows["weight"].sum() == pytest.approx(1, abs=1e-4) and (rows["training_row"] % 3).all()
    model.save(tmp_path / "model.skops")
    loaded = mini_tabpfn.load(tmp_path / "model.skops")
    np.testing.assert_array_equal(loaded.predict(X[300:]), model.predict(X[300:]))


@pytest.mark.parametrize("n_classes", [2, 25])
def test_the_classifier_takes_any_number_of_classes(run, table, n_classes):
    X, labels = table[0], pd.qcut(table[1], n_classes, labels=False)
    model = MiniTabPFNClassifier(checkpoint=run).fit(X[:300], labels[:300])
    expected = model.predict_proba(X[300:]) @ model.classes_
    assert np.corrcoef(expected, labels[300:])[0, 1] > 0.6


def test_the_commands_take_its_run(mtp, run, table, tmp_path):
    few = f"run={run}", "n_tasks=4", "baselines=[]"
    for words in (["eval-heldout", *few], ["eval-ood", *few, "ood=[more_features]"]):
        assert np.isfinite(pd.read_csv(mtp(*words).folder / "metrics.csv")["loss"]).all()
    table[0].assign(y=table[1]).to_csv(file := tmp_path / "table.csv", index=False)
    words = f"run={run}", f"train={file}", f"test={file}", "target=y", f"out={tmp_path}/out.csv"
    assert mtp("predict", *words).folder
    assert len(pd.read_csv(tmp_path / "out.csv")) == 400


def test_a_resumed_run_ends_with_the_same_weights(mtp):
    constant = *SMALL, "train.decay_share=0", "train.objective=nll"
    whole, half = (mtp("train", *constant, f"train.steps={steps}").folder for steps in (4, 2))
    resumed = mtp("train", f"resume={half}", "train.steps=4").folder
    assert torch.equal(weights_of(resumed), weights_of(whole))
    balanced = mtp("train", f"resume={half}", "train.steps=4", "train.objective=balanced").folder
    assert not torch.equal(weights_of(balanced), weights_of(whole))


def test_it_goes_on_from_its_weights_in_mixed_precision(mtp, run):
    words = "experiment=debug", "train.monitor_tasks=0", "train.steps=2", "train.precision=bfloat16"
    folder = mtp("train", f"init={run}", *words).folder
    first, exact = losses_of(folder)[0], losses_of(run)[-1]
    assert first != exact and first == pytest.approx(exact, abs=0.03)
    assert weights_of(folder).isfinite().all()
    assert not torch.equal(weights_of(folder), weights_of(run))


def test_the_memory_check_knows_its_weights_and_its_linear_cost(mtp, run, monkeypatch):
    checkpoint = load_checkpoint(run)
    counted = memory.weight_bytes(checkpoint.model) / memory.BYTES_PER_WEIGHT
    assert 0.9 < counted / len(weights_of(run)) <= 1
    assert "lower model.width" in mtp.refuses("train", *SMALL, "model.width=100000")
    monkeypatch.setattr(memory, "available_bytes", lambda: 8e9)
    long = "train", *SMALL, "prior.context_rows=[32,100000]"
    assert mtp(*long, "--cfg").status == 0
    assert "lower prior.context_rows" in mtp.refuses(*long, "model.width=512")


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("model.width=12", "a multiple of 8"),
        ("model.layers=[column,icl]", "then row once"),
        ("model.layers=[column,row,row,icl]", "then row once"),
        ("model.layers=[column,ridge]", "then row once"),
        ("model.derive_columns=true", "is for model=ridge"),
        ("train.objective=mean", "balanced or nll"),
    ],
)
def test_settings_that_it_cannot_take_are_refused(mtp, word, message):
    assert message in mtp.refuses("train", "model=transformer", word)
