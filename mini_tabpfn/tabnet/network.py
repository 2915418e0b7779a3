"""TabNet's encoder, output head and decoder, for all members at once."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Generator, Tensor, nn

from mini_tabpfn.tabnet.config import TabNetConfig
from mini_tabpfn.tabnet.layers import AttentiveTransformer, FeatureTransformers, GhostNorm, Linear


@dataclass(frozen=True)
class Layout:
    """What the network must know about a table."""

    number_groups: list[int]  # the group of each number
    code_groups: list[int]  # the group of each nominal column
    n_codes: int  # embedding rows, of all nominal columns together
    n_outputs: int

    @property
    def n_groups(self) -> int:
        """The number of mask values in each step."""
        return max(self.number_groups + self.code_groups) + 1


@dataclass(frozen=True, eq=False)
class RowTensors:
    """A table's scaled numbers and embedding indices, from which batches are taken."""

    numbers_PN: Tensor
    codes_CN: Tensor

    def __len__(self) -> int:
        return self.numbers_PN.shape[1]

    def take(self, index_MN: Tensor) -> tuple[Tensor, Tensor]:
        """Return each member's batch of rows: numbers [M, P, N] and codes [M, C, N]."""

        def gather(part_WN: Tensor) -> Tensor:  # several times faster than part_WN[:, index_MN]
            index_MWN = index_MN[:, None].expand(-1, len(part_WN), -1)
            return part_WN.expand(len(index_MN), -1, -1).gather(2, index_MWN)

        return gather(self.numbers_PN), gather(self.codes_CN)


@dataclass(frozen=True, eq=False)
class Steps:
    """What the decision steps computed."""

    decisions: list[Tensor]  # [M, W, N] per step
    masks: list[Tensor]  # [M, G, N] per step

    def entropy(self) -> Tensor:
        """Return -sum(m log m) over groups, averaged over steps and rows, summed over members."""
        masks_SMGN = torch.stack(self.masks)
        n_steps, _, _, n_rows = masks_SMGN.shape
        return (masks_SMGN * (masks_SMGN + 1e-10).log()).sum() / (-n_steps * n_rows)

    def active(self) -> Tensor:
        """Flag the mask values that are above zero, as [S, M, G, N]."""
        return torch.stack(self.masks) > 0


class TabNet(nn.Module):
    """The encoder and the output head.

    Each step masks the inputs, and splits the feature transformer's result in two: a decision, and
    the input from which the next mask is computed. The output is linear in the sum of decisions.
    """

    group_D: Tensor

    def __init__(self, config: TabNetConfig, layout: Layout, generator: Generator) -> None:
        super().__init__()
        self.config, self.layout = config, layout
        members, width, size = config.n_estimators, config.width, config.embedding_size
        groups = layout.number_groups + layout.code_groups * size
        self.register_buffer("group_D", torch.tensor(groups))
        embeddings_MEL = torch.randn(members, size, layout.n_codes, generator=generator)
        # Embeddings start small and skip the norm, so that levels differ only as far as is learned.
        self.embeddings = nn.Parameter(0.1 * embeddings_MEL)
        # A rarely set column can be constant in a member's rows. A small eps would blow it up.
        self.input_norm = GhostNorm(members, len(layout.number_groups), None, eps=1.0)
        # One more stack than steps: the first sees every column, and only feeds the first mask.
        n_stacks, both = config.n_steps + 1, sum(config._widths)
        self.features = FeatureTransformers(config, n_stacks, len(groups), both, generator)
        self.attention = nn.ModuleList(
            AttentiveTransformer(config, layout.n_groups, generator) for _ in range(config.n_steps)
        )
        self.head = nn.Parameter(torch.zeros(members, layout.n_outputs, width))
        self.head_bias = nn.Parameter(torch.zeros(members, layout.n_outputs, 1))

    def forward(self, numbers_MPN: Tensor, codes_MCN: Tensor) -> tuple[Tensor, Steps]:
        """Return the outputs [M, K, N], and the steps that led to them."""
        steps = self.encode(self.embed(numbers_MPN, codes_MCN))
        decision_MWN = sum(steps.decisions[1:], steps.decisions[0])
        return torch.baddbmm(self.head_bias, self.head, decision_MWN), steps

    def embed(self, numbers_MPN: Tensor, codes_MCN: Tensor) -> Tensor:
        """Return the inputs [M, D, N]: normalised numbers, then embeddings."""
        members, n_columns, n_rows = codes_MCN.shape
        if self.layout.number_groups:
            numbers_MPN = self.input_norm(numbers_MPN)
        if n_columns == 0:
            return numbers_MPN
        index = codes_MCN.view(members, 1, -1).expand(-1, self.config.embedding_size, -1)
        embedded = self.embeddings.gather(2, index).view(members, -1, n_rows)
        return torch.cat([numbers_MPN, embedded], 1)

    def encode(self, x_MDN: Tensor, shown_MGN: Tensor | None = None) -> Steps:
        """Run the decision steps. Pretraining hides the groups where `shown_MGN` is zero.

        After each step, prior *= gamma - mask, which discourages the reuse of a column.
        """
        prior_MGN = x_MDN.new_ones(()) if shown_MGN is None else shown_MGN
        if shown_MGN is not None:
            x_MDN = x_MDN * self.per_input(shown_MGN)
        steps = Steps([], [])
        _, attention_MWN = self.features(x_MDN, 0).split(self.config._widths, 1)
        for step, attend in enumerate(self.attention, 1):
            mask_MGN = attend(attention_MWN, prior_MGN)
            prior_MGN = prior_MGN * (self.config.gamma - mask_MGN)
            hidden_MWN = self.features(x_MDN * self.per_input(mask_MGN), step)
            decision_MWN, attention_MWN = hidden_MWN.split(self.config._widths, 1)
            steps.decisions.append(decision_MWN.relu())
            steps.masks.append(mask_MGN)
        return steps

    def per_input(self, values_MGN: Tensor) -> Tensor:
        """Repeat each group's value for every input of that group, as [M, D, N]."""
        if self.layout.number_groups == list(range(len(self.group_D))):
            return values_MGN
        return values_MGN.index_select(1, self.group_D)

    def __getstate__(self) -> dict[str, Any]:
        """Return plain data, so that a saved network holds no code and belongs to no device."""
        weights = {name: value.cpu().numpy() for name, value in self.state_dict().items()}
        return {"config": asdict(self.config), "layout": asdict(self.layout), "weights": weights}

    def __setstate__(self, state: dict[str, Any]) -> None:
        config, layout = TabNetConfig(**state["config"]), Layout(**state["layout"])
        TabNet.__init__(self, config, layout, Generator())
        weights = {name: torch.tensor(value) for name, value in state["weights"].items()}
        self.to(weights["head"].dtype).eval().load_state_dict(weights)


class Decoder(nn.Module):
    """Reconstruct the inputs from the steps' decisions. Only pretraining uses it."""

    def __init__(self, config: TabNetConfig, n_inputs: int, generator: Generator) -> None:
        super().__init__()
        width = config.width
        self.features = FeatureTransformers(config, config.n_steps, width, width, generator)
        self.output = Linear(config.n_estimators, width, n_inputs, generator)

    def forward(self, steps: Steps) -> Tensor:
        """Return the reconstructed inputs [M, D, N]."""
        hidden = [self.features(decision, step) for step, decision in enumerate(steps.decisions)]
        return self.output(torch.stack(hidden).sum(0))
