"""Train TabNet's members side by side: on labels, or first on hidden cells of unlabelled rows.

Each member holds out its own fold, so the ensemble learns from every row and can still stop early.
Weights decide how often a row is drawn, which keeps the losses plain means. What is checked and
kept is a moving average of the weights, since a small batch leaves single updates noisy.
Shape letters: M members, N rows, K outputs, G groups, D inputs.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm

from mini_tabpfn.errors import UserError
from mini_tabpfn.tabnet.network import Decoder, Rows, Steps, TabNet

CHECKS = 12  # of the held-out loss, in a full run
# An ensemble gains for longer than its members do, so a loss this near the best is no setback.
TOLERANCE = 1.05
NORM_ROWS = 1024  # that the norms' statistics are measured on
MIN_DISTINCT_ROWS = 40  # with fewer, none is held out
MAX_HELD_OUT_ROWS = 4096
MAX_FAILURES_IN_A_ROW = 10
WARM_UP, AVERAGED = 0.05, 0.04  # shares of the run
FINE_TUNING = 0.2  # of the learning rate, all of which would wash out what pretraining taught


@dataclass
class History:
    updates: list[int] = field(default_factory=list)  # after which the next two were taken
    train_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    pretrain_loss: list[float] = field(default_factory=list)  # of every update
    kept_update: int = 0
    skipped_updates: int = 0  # whose loss or gradient was not finite


class Trainer:
    def __init__(self, network: TabNet, batch_size: int, generator: Generator) -> None:
        self.network, self.config, self.generator = network, network.config, generator
        self.device = network.head.device
        self.batch_size = batch_size - batch_size % min(batch_size, self.config.virtual_batch_size)
        self.history = History()

    @torch.enable_grad()
    def pretrain(self, rows: Rows) -> None:
        """Teach the encoder to fill in hidden cells, through a decoder that is then dropped."""
        network, config = self.network, self.config
        decoder = Decoder(config, len(network.group_D), self.generator).to(self.device)
        both = nn.ModuleList([network, decoder])
        optimiser = _Optimiser(both, self, config.pretrain_updates)
        batches = self._batches(torch.ones(config.n_estimators, len(rows)))
        shape = (config.n_estimators, network.layout.n_groups, self.batch_size)
        for _ in range(config.pretrain_updates):
            x_MDN = network.embed(*rows.take(next(batches)))
            # Inputs learn too. As targets they are standardised, or shrinking them would pay.
            targets_MDN = layer_norm(x_MDN.detach(), [self.batch_size])
            chances_MGN = torch.rand(shape, generator=self.generator)
            shown_MGN = (chances_MGN >= config.pretrain_ratio).to(x_MDN)
            hidden_MDN = 1 - network.per_input(shown_MGN)
            errors_MDN = decoder(network.encode(x_MDN, shown_MGN)) - targets_MDN
            loss = (errors_MDN.square() * hidden_MDN).sum() / hidden_MDN.sum().clamp(min=1)
            optimiser.step(loss * config.n_estimators)
            self.history.pretrain_loss.append(loss.item())

    @torch.enable_grad()
    def fit(
        self, rows: Rows, targets: Tensor, weights_N: Tensor, twins_N: Tensor, max_updates: int
    ) -> TabNet:
        """Targets are labels [N] or standardised numbers [N, K]. Equal rows share a twin id."""
        network, config, history = self.network, self.config, self.history
        targets = targets.to(self.device)

        def losses(model: TabNet, index_MN: Tensor) -> tuple[Tensor, Steps]:
            outputs_MKN, steps = model(*rows.take(index_MN))
            if targets.ndim == 1:
                return cross_entropy(outputs_MKN, targets[index_MN], reduction="none"), steps
            return (outputs_MKN - targets[index_MN].mT).square().mean(1), steps

        held_MN = self._held_out(weights_N, twins_N)
        checked_MN = held_MN.float().topk(min(int(held_MN.sum(1).max()), MAX_HELD_OUT_ROWS)).indices
        shares_MN = (weights_N * held_MN).gather(1, checked_MN).to(self.device)
        norm_rows = rows.take(self._draw(weights_N * ~held_MN, min(NORM_ROWS, 4 * len(rows))))
        batches = self._batches(weights_N * ~held_MN)
        optimiser = _Optimiser(network, self, max_updates)
        averaged = copy.deepcopy(network).to(self.device)
        average = _as_one_vector(averaged)
        recent: list[float] = []
        setbacks = 0
        for update in range(1, max_updates + 1):
            losses_MN, steps = losses(network, next(batches))
            loss = losses_MN.mean(1).sum()
            optimiser.step(loss + config.sparsity * steps.entropy())
            average.lerp_(optimiser.vector, min(1, 1 / (AVERAGED * max_updates)))
            recent.append(loss.item() / config.n_estimators)
            if (max_updates - update) % math.ceil(max_updates / CHECKS):
                continue
            history.updates.append(update)
            history.train_loss.append(sum(recent) / len(recent))
            recent.clear()
            if not held_MN.any() and update < max_updates:
                continue
            with torch.no_grad():
                averaged.train()(*norm_rows)
                if held_MN.any():
                    total = (
                        losses(averaged.eval(), checked_MN.to(self.device))[0] * shares_MN
                    ).sum()
                    history.validation_loss.append(float(total / shares_MN.sum()))
            past = history.validation_loss
            setbacks = setbacks + 1 if past and past[-1] > TOLERANCE * min(past) else 0
            if setbacks == 0:
                kept = {name: value.clone() for name, value in averaged.state_dict().items()}
                history.kept_update = update
            elif setbacks == config.patience:
                break
        averaged.load_state_dict(kept)
        return averaged.eval()

    def _held_out(self, weights_N: Tensor, twins_N: Tensor) -> Tensor:
        """[M, N] flags. Members take evenly spaced stretches of one shuffle."""
        totals = twins_N.bincount(weights_N)
        light = totals * MIN_DISTINCT_ROWS <= totals.sum()  # no member can spare a heavier row
        members, count = self.config.n_estimators, len(totals)
        size = self.config.validation_fraction * count if light.sum() >= MIN_DISTINCT_ROWS else 0
        places = torch.randperm(count, generator=self.generator)
        starts_M1 = torch.arange(members)[:, None] * count // members
        return (((places - starts_M1) % count < size) & light)[:, twins_N]

    def _draw(self, weights_MN: Tensor, count: int) -> Tensor:
        """[M, count] shuffled rows, each as often as its weight says, to within one."""
        ends_MN = weights_MN.double().cumsum(1)
        slots_MN = torch.stack([torch.randperm(count, generator=self.generator) for _ in ends_MN])
        offset = torch.rand((), generator=self.generator)
        points_MN = (slots_MN.double() + offset) / count * ends_MN[:, -1:]
        return torch.searchsorted(ends_MN, points_MN, right=True).to(self.device)

    def _batches(self, weights_MN: Tensor) -> Iterator[Tensor]:
        epoch_rows = math.ceil(weights_MN.shape[1] / self.batch_size) * self.batch_size
        while True:
            yield from self._draw(weights_MN, epoch_rows).split(self.batch_size, 1)


class _Optimiser:
    """AdamW with a warm-up and then linear decay. It skips updates that are not finite."""

    def __init__(self, model: nn.Module, trainer: Trainer, n_updates: int) -> None:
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
