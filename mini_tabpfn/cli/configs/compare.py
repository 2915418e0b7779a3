"""The keys of `mtp compare`."""

from dataclasses import dataclass

from mini_tabpfn.cli.configs.shared import CommandConfig
from mini_tabpfn.evaluation.selection.config import SelectionConfig


@dataclass(kw_only=True)
class Config(SelectionConfig, CommandConfig):
    """Choose a model for one table on validation rows, test it once, and save it.

    data=FILE         one table to split; or give train=, validation= and test=
    target=NAME       the column to predict
    order_by=NAME     split by this date or number: the latest rows are the test rows
    group_by=NAME     keep the rows of each group, such as a patient, on one side
    split=random      split at random, even where a date or a repeating ID makes that flatter
    keep=[a,b]        columns to use although they predict the target as well as a leak would
    models=[a,b]      the candidates; by default all seven. `average` adds the mean of the best
    models=average    all seven, and that mean as one more choice
    tune=N            also try N random settings of every candidate
    tabnet_seeds=N    fit TabNet with N seeds, to measure how stable its importances are
    metric=           choose by mae or rmse; for classes by log_loss, accuracy or auc
    run=FOLDER        the training run for mini_tabpfn (default: the bundled model)
    kind= categorical= ignore= read.*    as for `mtp predict`
    """
