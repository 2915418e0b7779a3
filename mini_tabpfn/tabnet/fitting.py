"""Train TabNet's members side by side: on labels, or first on hidden cells of unlabelled rows.

Each member holds out its own fold, so the ensemble learns from every row and can still stop early.
Sample weights decide how often a row is drawn, so the losses are plain means. The network that is
validated and kept is a moving average of the weights, since single updates are noisy.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm

from mini_tabpfn.errors import UserError
from mini_tabpfn.tabnet.network import Decoder, RowTensors, Steps, TabNet

CHECKS = 12  # how often a full run measures the held-out loss
# An ensemble keeps improving for longer than its members do, so a held-out loss within this
# factor of the best does not count as worse.
TOLERANCE = 1.05
# These two bound the cost of a check: the rows that give the norms' statistics, and the loss.
NORM_ROWS, MAX_HELD_OUT_ROWS = 1024, 4096
MIN_DISTINCT_ROWS = 40  # a smaller table cannot spare rows for early stopping
MAX_FAILURES_IN_A_ROW = 10  # this many updates that are not finite mean divergence
WARM_UP, AVERAGED = 0.05, 0.04  # the lengths of warm-up and of the moving average, per run length
FINE_TUNING = 0.2  # scales the learning rate after pretraining, whose weights the full rate erases


@dataclass
class History:
    """The record of one fit.

    Attributes
    ----------
    updates, train_loss, validation_loss : list
        For each check: the number of updates so far, and the members' mean losses.
    active_share : list of float
        For each check: the fraction of mask values above zero, in the last training batch.
    pretrain_loss : list of float
        The reconstruction loss of every update of pretraining.
    kept_update : int
        The update whose averaged weights the estimator uses.
    skipped_updates : int
        How many updates had a loss or a gradient that was not finite.
    """

    updates: list[int] = field(default_factory=list)
    train_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    active_share: list[float] = field(default_factory=list)
    pretrain_loss: list[float] = field(default_factory=list)
    kept_update: int = 0
    skipped_updates: int = 0


class TabNetTrainer:
    """Pretrain and fit one `TabNet`, and record the losses in `history`."""

    def __init__(self, network: TabNet, batch_size: int, generator: Generator) -> None:
        self.network, self.config, self.generator = network, network.config, generator
        self.device = network.head.device
        self.batch_size = batch_size - batch_size % min(batch_size, self.config.virtual_batch_size)
        self.history = History()

    @torch.enable_grad()
    def pretrain(self, rows: RowTensors) -> None:
        """Teach the encoder to reconstruct hidden cells, through a decoder that is then dropped.

        The loss is the mean squared error on the hidden inputs, each standardised over the batch.
        """
        network, config = self.network, self.config
        decoder = Decoder(config, len(network.group_D), self.generator).to(self.device)
        optimizer = _Optimizer(nn.ModuleList([network, decoder]), self, config.pretrain_updates)
        batches = self._batches(torch.ones(config.n_estimators, len(rows)))
        shape = (config.n_estimators, network.layout.n_groups, self.batch_size)
        for _ in range(config.pretrain_updates):
            x_MDN = network.embed(*rows.take(next(batches)))
            # The embeddings are trained too. As raw targets they would shrink to lower the loss.
            targets_MDN = layer_norm(x_MDN.detach(), [self.batch_size])
            uniform_MGN = torch.rand(shape, generator=self.generator)
            shown_MGN = (uniform_MGN >= config.pretrain_ratio).to(x_MDN)
            hidden_MDN = 1 - network.per_input(shown_MGN)
            errors_MDN = decoder(network.encode(x_MDN, shown_MGN)) - targets_MDN
            loss = (errors_MDN.square() * hidden_MDN).sum() / hidden_MDN.sum().clamp(min=1)
            optimizer.step(loss * config.n_estimators)
            self.history.pretrain_loss.append(loss.item())

    @torch.enable_grad()
    def fit(
        self,
        rows: RowTensors,
        targets: Tensor,
        weights_N: Tensor,
        duplicate_ids_N: Tensor,
        max_updates: int,
    ) -> TabNet:
        """Minimise cross-entropy or squared error, plus sparsity times the masks' entropy.

        Parameters
        ----------
        rows : RowTensors
            The training rows.
        targets : Tensor
            Class indices [N], or standardised numbers [N, K].
        weights_N : Tensor
            The sample weights.
        duplicate_ids_N : Tensor
            Rows with equal inputs share an id, and are held out together.
        max_updates : int
            The length of a run that does not stop early.

        Returns
        -------
        TabNet
            The averaged network, from the last check at which the held-out loss was not worse.
        """
        network, config, history = self.network, self.config, self.history
        targets = targets.to(self.device)

        def losses(model: TabNet, index_MN: Tensor) -> tuple[Tensor, Steps]:
            outputs_MKN, steps = model(*rows.take(index_MN))
            if targets.ndim == 1:
                return cross_entropy(outputs_MKN, targets[index_MN], reduction="none"), steps
            return (outputs_MKN - targets[index_MN].mT).square().mean(1), steps

        held_MN = self._held_out(weights_N, duplicate_ids_N)
        n_checked = min(int(held_MN.sum(1).max()), MAX_HELD_OUT_ROWS)
        checked_MN = held_MN.float().topk(n_checked).indices
        checked_weights_MN = (weights_N * held_MN).gather(1, checked_MN).to(self.device)
        norm_rows = rows.take(self._draw(weights_N * ~held_MN, min(NORM_ROWS, 4 * len(rows))))
        batches = self._batches(weights_N * ~held_MN)
        optimizer = _Optimizer(network, self, max_updates)
        averaged = copy.deepcopy(network).to(self.device)
        average = _as_one_vector(averaged)
        recent: list[float] = []
        worse_checks = 0
        for update in range(1, max_updates + 1):
            losses_MN, steps = losses(network, next(batches))
            loss = losses_MN.mean(1).sum()
            optimizer.step(loss + config.sparsity * steps.entropy())
            average.lerp_(optimizer.vector, min(1, 1 / (AVERAGED * max_updates)))
            recent.append(loss.item() / config.n_estimators)
            if (max_updates - update) % math.ceil(max_updates / CHECKS):
                continue
            history.updates.append(update)
            history.train_loss.append(sum(recent) / len(recent))
            history.active_share.append(steps.active().float().mean().item())
            recent.clear()
            if not held_MN.any() and update < max_updates:
                continue
            with torch.no_grad():
                averaged.train()(*norm_rows)  # measures the norms' statistics
                if held_MN.any():
                    losses_MN, _ = losses(averaged.eval(), checked_MN.to(self.device))
                    mean = (losses_MN * checked_weights_MN).sum() / checked_weights_MN.sum()
                    history.validation_loss.append(float(mean))
            past = history.validation_loss
            worse_checks = worse_checks + 1 if past and past[-1] > TOLERANCE * min(past) else 0
            if worse_checks == 0:
                kept, history.kept_update = copy.deepcopy(averaged.state_dict()), update
            elif worse_checks == config.patience:
                break
        averaged.load_state_dict(kept)
        return averaged.eval()

    def _held_out(self, weights_N: Tensor, duplicate_ids_N: Tensor) -> Tensor:
        """Flag each member's held-out rows [M, N]: evenly spaced runs of one shuffled order."""
        totals = duplicate_ids_N.bincount(weights_N)
        light = totals * MIN_DISTINCT_ROWS <= totals.sum()  # heavier rows are never held out
        members, count = self.config.n_estimators, len(totals)
        size = self.config.validation_fraction * count if light.sum() >= MIN_DISTINCT_ROWS else 0
        ranks = torch.randperm(count, generator=self.generator)
        starts_M1 = torch.arange(members)[:, None] * count // members
        return (((ranks - starts_M1) % count < size) & light)[:, duplicate_ids_N]

    def _draw(self, weights_MN: Tensor, count: int) -> Tensor:
        """Draw [M, count] rows by systematic sampling: in proportion to weight, to within one."""
        ends_MN = weights_MN.double().cumsum(1)
        slots_MN = torch.stack([torch.randperm(count, generator=self.generator) for _ in ends_MN])
        offset = torch.rand((), generator=self.generator)
        points_MN = (slots_MN.double() + offset) / count * ends_MN[:, -1:]
        return torch.searchsorted(ends_MN, points_MN, right=True).to(self.device)

    def _batches(self, weights_MN: Tensor) -> Iterator[Tensor]:
        epoch_rows = math.ceil(weights_MN.shape[1] / self.batch_size) * self.batch_size
        while True:
            yield from self._draw(weights_MN, epoch_rows).split(self.batch_size, 1)


class _Optimizer:
    """AdamW with a warm-up and then linear decay. It skips updates that are not finite."""

    def __init__(self, model: nn.Module, trainer: TabNetTrainer, n_updates: int) -> None:
        config, self.history = trainer.config, trainer.history
        self.parameters, self.vector = list(model.parameters()), _as_one_vector(model)
        self.adam = torch.optim.AdamW(
            [self.vector], betas=(0.9, 0.95), weight_decay=config.weight_decay, fused=True
        )
        peak = config.learning_rate * (FINE_TUNING if self.history.pretrain_loss else 1)
        self.rates = (
            peak * min((done + 1) / (WARM_UP * n_updates), 1 - done / n_updates)
            for done in range(n_updates)
        )
        self.failures = 0

    def step(self, loss: Tensor) -> None:
        """Make one update, unless the loss or its gradient is not finite."""
        self.adam.param_groups[0]["lr"] = next(self.rates)
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        self.vector.grad = torch.cat([gradient.flatten() for gradient in gradients])
        if math.isfinite(loss.item() + self.vector.grad.sum().item()):
            self.adam.step()
            self.failures = 0
            return
        self.history.skipped_updates += 1
        self.failures += 1
        if self.failures == MAX_FAILURES_IN_A_ROW:
            raise UserError("TabNet's loss is not finite, update after update; lower learning_rate")


def _as_one_vector(model: nn.Module) -> Tensor:
    """Make the parameters views of one vector, so that an update of them all is one call."""
    vector = nn.utils.parameters_to_vector(model.parameters()).detach()
    nn.utils.vector_to_parameters(vector, model.parameters())
    return vector
