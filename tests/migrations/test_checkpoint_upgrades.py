"""The chain of checkpoint formats. Real files of the release are opened in tests/released."""

from mini_tabpfn.migrations.checkpoints import FORMAT_VERSION, upgrade_checkpoint


def test_format_1_gets_new_names_in_the_same_order_and_keeps_the_rest():
    weights = {"layers.1.revision.mixing.gains.bias": 1, "embed_columns.table.weight": 2}
    new = upgrade_checkpoint({"format_version": 1, "weights": weights, "step": 7})
    assert upgrade_checkpoint(new) == new
    assert list(new.pop("weights").items()) == [
        ("layers.1.hyperparameter_update.column_mixing.step_sizes.bias", 1),
        ("column_embedding.table_in.weight", 2),
    ]
    made_by = {"model_kind": "ridge", "task_source": "scm"}
    assert new == {"format_version": FORMAT_VERSION, "step": 7, **made_by}


def test_a_run_of_format_1_keeps_the_budget_of_its_own_shards():
    config = {"train": {"batch_size": 16, "shard_size": 8, "shard_work": 1e5}}
    old = {"format_version": 1, "weights": {}, "config": config, "progress": {"step": 3}}
    new = upgrade_checkpoint(old)
    assert (new["config"], new["progress"]) == (config, {"step": 3, "budget_group": 8})
