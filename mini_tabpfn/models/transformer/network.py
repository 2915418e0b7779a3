"""A Transformer that predicts a table's labels in one pass: cell -> column -> row -> ICL -> head.

It holds no learning algorithm. Pretraining on many tasks has to find one, as in prior-data fitted
networks (Müller et al., 2022, arXiv:2112.10510). The stages are those of TabICL (Qu et al., 2025,
arXiv:2502.05564): each row shrinks to one token before rows attend to rows, so the cost that is
quadratic in the rows is paid once, and not for every column.

Keys and values come only from a row's own cells or from context rows, so no query row can affect
another. There is no position embedding, so neither rows nor columns have an order.

A tensor's name ends in its shape. A leading `_` before the letters stands for any further axes.

====== ==================================================================================
B      episodes in the batch
C, Q   context rows, query rows
N      rows of either kind; in a `Block`, the tokens that attend
S      the tokens that they attend to
P      columns
K      outputs: one for a number or for two classes, else one for each class
W      `model.width`, the length of every token
H, D   attention heads, and the length of one head's key
I, T   inducing points of a column, and CLS tokens of a row
F      features of a cell or of a label
M      components of the predicted Gaussian mixture
====== ==================================================================================
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, one_hot, pad, scaled_dot_product_attention, silu

from mini_tabpfn.data.episode import Context
from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.predictions import ClassPrediction, Mixture, Prediction

INDUCING_POINTS, CLS_TOKENS, HEAD_WIDTH, COMPONENTS = 8, 4, 16, 4
FREQUENCIES = [0.5 * 1.35**i for i in range(8)]  # in radians for each standard deviation
MAX_VALUE, MIN_STD = 1e150, 1e-3  # a square fits a float64, and no Gaussian collapses on one value
CHUNK_TOKENS = 2**17  # a large table's cells are embedded this many at a time


class Scaler(NamedTuple):
    """Each column's weighted mean and standard deviation in the context, in float64."""

    loc_B1P: Tensor
    scale_B1P: Tensor

    @classmethod
    def fit(cls, x_BCP: Tensor, weight_BC: Tensor) -> Self:
        """Measure from the heaviest cell's value, so that a constant column has a scale of 0."""
        weight_BCP = weight_BC[..., None] * ~x_BCP.isnan()
        weight_BCP = (weight_BCP / weight_BCP.sum(1, keepdim=True)).nan_to_num()
        x_BCP = x_BCP.double().nan_to_num().clamp(-MAX_VALUE, MAX_VALUE)
        origin_B1P = x_BCP.gather(1, weight_BCP.argmax(1, keepdim=True))
        loc_B1P = origin_B1P + (weight_BCP * (x_BCP - origin_B1P)).sum(1, keepdim=True)
        return cls(loc_B1P, (weight_BCP * (x_BCP - loc_B1P).square()).sum(1, keepdim=True).sqrt())

    def __call__(self, x_BNP: Tensor) -> Tensor:
        """Return z-scores, which grow only logarithmically beyond 3. A missing cell gets 0."""
        z_BNP = torch.where(self.scale_B1P > 0, (x_BNP - self.loc_B1P) / self.scale_B1P, 0)
        return 3 * (z_BNP.nan_to_num().clamp(-1e3, 1e3) / 3).asinh()


def linear(n_in: int, n_out: int, std: float = 1.0) -> nn.Linear:
    """Return a map without a bias, which turns inputs of unit size into outputs of size `std`."""
    layer = nn.Linear(n_in, n_out, bias=False)
    nn.init.normal_(layer.weight, std=std / math.sqrt(n_in))
    return layer


class FastLinear(nn.Module):
    """A `linear` for the network's inputs and outputs, whose weights learn `GAIN` times as fast.

    They are stored that much smaller, and an optimiser's step has the same size at any scale.
    """

    GAIN = 10

    def __init__(self, n_in: int, n_out: int, std: float = 1.0) -> None:
        super().__init__()
        self.weight = linear(n_in, n_out, std / self.GAIN).weight

    def forward(self, x: Tensor) -> Tensor:
        """Apply the map to the last axis."""
        return x.to(self.weight.dtype) @ (self.GAIN * self.weight).T


def norm(tokens: Tensor) -> Tensor:
    """Apply layer normalisation. It needs no weights, as a linear map always follows."""
    return layer_norm(tokens, tokens.shape[-1:])


class MLP(nn.Module):
    """A residual SwiGLU (Shazeer, 2020, arXiv:2002.05202), which can multiply two features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.up = linear(width, 2 * width), linear(width, 2 * width)
        self.down = linear(2 * width, width, std=0)

    def forward(self, tokens__NW: Tensor) -> Tensor:
        """Update each token by itself."""
        x__NW = norm(tokens__NW)
        return tokens__NW + self.down(silu(self.gate(x__NW)) * self.up(x__NW))


class Block(nn.Module):
    """A pre-norm block: tokens attend to a source, and then each goes through an MLP.

    A token gates what it reads (Qiu et al., 2025, arXiv:2505.06708). So one block can multiply a
    cell's value by a slope that the source holds, which attention alone can only approximate.
    """

    def __init__(self, width: int, mlp: bool = True) -> None:
        super().__init__()
        self.head_width = math.gcd(width, HEAD_WIDTH)
        self.query, self.gate, self.out = (linear(width, width) for _ in range(3))
        self.key_value = linear(width, 2 * width)
        self.mlp = MLP(width) if mlp else nn.Identity()

    def source(self, tokens__SW: Tensor) -> Tensor:
        """Return the keys and values of the tokens to attend to, as [..., S, 2 W]."""
        return self.key_value(norm(tokens__SW))

    def heads(self, tokens__NW: Tensor) -> Tensor:
        """Return [all leading axes, H, N, D]. Given four axes, attention stores no N x S matrix."""
        return tokens__NW.flatten(0, -3).unflatten(-1, (-1, self.head_width)).transpose(1, 2)

    def forward(self, tokens__NW: Tensor, source: Tensor, mask_BS: Tensor | None = None) -> Tensor:
        """Attend. `mask_BS` is added to the logits: a row's log weight, or -inf for padding."""
        x__NW = norm(tokens__NW)
        query, key, value = map(self.heads, (self.query(x__NW), *source.chunk(2, -1)))
        if mask_BS is not None:
            mask_BS = mask_BS.repeat_interleave(len(key) // len(mask_BS), 0)[:, None, None]
        read = scaled_dot_product_attention(query, key, value, mask_BS)
        read__NW = read.transpose(1, 2).reshape(tokens__NW.shape)
        return self.mlp(tokens__NW + self.out(read__NW * (1 + self.gate(x__NW))))


class LabelEmbedding(nn.Module):
    """Scales and shifts a context token by its row's label.

    The scaling puts the product of value and label in each cell, and its mean is their covariance.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale, self.shift = FastLinear(4, width), FastLinear(4, width)

    def forward(self, tokens__CW: Tensor, labels__CF: Tensor) -> Tensor:
        """Return token * (1 + scale(label)) + shift(label)."""
        return torch.addcmul(self.shift(labels__CF), tokens__CW, 1 + self.scale(labels__CF))


class CellEmbedding(nn.Module):
    """1. Cell: a token for each value, from its z-score, its flags and waves of the z-score.

    Waves let a linear map tell a column's ranges apart (Gorishniy et al., 2022, arXiv:2203.05556).
    A nominal cell has waves of its level's code instead, which differ even between neighbours.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.value = FastLinear(4, width, std=2)
        self.waves = FastLinear(2 * len(FREQUENCIES), width, std=0.3)
        self.label = LabelEmbedding(width)

    def forward(self, features_BPNF: Tensor, labels_BKNF: Tensor | None) -> Tensor:
        """Return [B, K, P, N, W]. Query rows have no labels, and 1 in place of K."""
        angles_BPNF = features_BPNF[..., -1:] * features_BPNF.new_tensor(FREQUENCIES)
        waves_BPNF = torch.cat([angles_BPNF.sin(), angles_BPNF.cos()], -1)
        cells_B1PNW = (self.value(features_BPNF[..., :-1]) + self.waves(waves_BPNF))[:, None]
        if labels_BKNF is None:
            return cells_B1PNW
        return self.label(cells_B1PNW, labels_BKNF[:, :, None])


class ColumnLayer(nn.Module):
    """2. Column: inducing points attend to a column's context cells, and all its cells to them.

    A cell thus learns what its value means for the label, at a cost that is linear in the rows.
    This is the induced set attention of Lee et al., 2019, arXiv:1810.00825.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.points = FastLinear(3, INDUCING_POINTS * width, std=0.3)
        self.gather, self.scatter = Block(width), Block(width, mlp=False)

    def summarize(self, cells_BKPCW: Tensor, size_BF: Tensor, mask_BC: Tensor | None) -> Tensor:
        """Return the source for `scatter`. An average hides the table's size, so that is given."""
        points_B11IW = self.points(size_BF).view(len(size_BF), 1, 1, INDUCING_POINTS, -1)
        points_BKPIW = points_B11IW.expand(*cells_BKPCW.shape[:3], -1, -1)
        points_BKPIW = self.gather(points_BKPIW, self.gather.source(cells_BKPCW), mask_BC)
        return self.scatter.source(points_BKPIW)


class RowLayer(nn.Module):
    """3. Row: CLS tokens attend over a row's cells, and together become its token.

    They are the same in every row, so they serve as queries as they are, and the cells as keys.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cls = FastLinear(width, CLS_TOKENS)
        self.out, self.mlp = linear(CLS_TOKENS * width, width), MLP(width)

    def forward(self, cells_BKPNW: Tensor) -> Tensor:
        """Return the row tokens, [B, K, N, W]."""
        cells_BKNPW = norm(cells_BKPNW.transpose(2, 3))
        cls_BKNTW = self.cls(cells_BKNPW).softmax(-2).mT @ cells_BKNPW
        return self.mlp(self.out(cls_BKNTW.flatten(-2)))


class Cache(NamedTuple):
    """All that the network keeps of the context."""

    x_scaler: Scaler
    y_scaler: Scaler
    nominal_BP: Tensor
    n_classes: int | None
    mask_BC: Tensor | None
    columns: list[Tensor]  # each column layer's keys and values, [B, K, P, I, 2 W]
    rows: list[Tensor]  # each ICL block's, [B, K, C, 2 W]


class Transformer(InContextModel):
    """The five stages, with as many column layers and ICL blocks as `config.layers` lists.

    Every task becomes K numeric targets, each class against the rest, which pass through the same
    weights side by side. So one checkpoint serves numbers and any number of classes.
    """

    masks_padding = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, width, count = config, config.width, list(config.layers).count
        self.cell = CellEmbedding(width)
        self.columns = nn.ModuleList(ColumnLayer(width) for _ in range(count("column")))
        self.row, self.row_label = RowLayer(width), LabelEmbedding(width)
        self.icl = nn.ModuleList(Block(width) for _ in range(count("icl")))
        self.head = FastLinear(width, 1 + 3 * COMPONENTS, std=0)  # so it starts at chance

    def encode(self, context: Context) -> Cache:
        """Take the labelled rows through the stages, and keep their keys and values."""
        y_BC, n_classes, given_BC = context.y_BC, context.n_classes, context.weight_BC
        weight_BC = (torch.ones_like(y_BC) if given_BC is None else given_BC).double()
        weight_BC = weight_BC / weight_BC.sum(1, keepdim=True)
        mask_BC = None if given_BC is None else weight_BC.log().to(self.head.weight)
        # The standard errors of a mean over the rows and over the columns, and a constant.
        by_rows_B, n_columns = weight_BC.norm(dim=1), context.x_BCP.shape[2]
        size_BF = pad(pad(10 * by_rows_B[:, None], (0, 1), value=n_columns**-0.5), (0, 1), value=1)

        many = n_classes is not None and n_classes > 2
        y_BCK = one_hot(y_BC.long(), n_classes or 0) if many else y_BC[..., None]
        scalers = Scaler.fit(context.x_BCP, weight_BC), Scaler.fit(y_BCK, weight_BC)
        cache = Cache(*scalers, context.nominal_BP, n_classes, mask_BC, [], [])
        z_BCK = cache.y_scaler(y_BCK)
        kind = [torch.full_like(z_BCK, flag) for flag in (not n_classes, n_classes == 2, many)]
        labels_BKCF = torch.stack([z_BCK, *kind], -1).transpose(1, 2)
        features_BPCF = self._features(cache, context.x_BCP)

        parts = features_BPCF.split(1 + CHUNK_TOKENS // z_BCK.numel(), 1)
        sources = [self._summarize(part, labels_BKCF, size_BF, mask_BC) for part in parts]
        cache.columns.extend(torch.cat(layer, 2) for layer in zip(*sources, strict=True))
        rows_BKCW = self.row_label(self._rows(cache, features_BPCF, labels_BKCF), labels_BKCF)

        # 4. ICL: context rows attend to each other. Nothing would read the last block's output.
        for block in self.icl:
            cache.rows.append(block.source(rows_BKCW))
            if block is not self.icl[-1]:
                rows_BKCW = block(rows_BKCW, cache.rows[-1], mask_BC)
        return cache

    def decode(self, cache: Cache, x_BQP: Tensor) -> Prediction:
        """5. Head: a logit for each class, or a mixture of Gaussians for a number."""
        outputs_BKQF = self.head(norm(self._queries(cache, x_BQP))).to(self.head.weight)
        if cache.n_classes is not None:
            logits_BQK = 4 * outputs_BKQF[..., 0].mT
            return ClassPrediction(pad(logits_BQK, (1, 0)) if cache.n_classes == 2 else logits_BQK)
        mean_BQ1, logits_BQM, offsets_BQM, log_stds_BQM = outputs_BKQF[:, 0].split(
            [1, COMPONENTS, COMPONENTS, COMPONENTS], -1
        )
        # The components start at different widths, or they would get equal gradients for ever.
        log_stds_BQM = log_stds_BQM + torch.linspace(-0.4, 0.3, COMPONENTS).to(log_stds_BQM)
        stds_BQM = log_stds_BQM.clamp(max=5).exp() + MIN_STD
        loc_B1, scale_B1 = (part[:, 0] for part in cache.y_scaler)
        means_BQM = mean_BQ1 + 0.3 * offsets_BQM
        return Mixture(logits_BQM.log_softmax(-1), means_BQM, stds_BQM, loc_B1, scale_B1)

    def embed(self, cache: Cache, x_BQP: Tensor) -> Tensor:
        """Return the row tokens that the head reads, as [B, Q, K x W]."""
        return norm(self._queries(cache, x_BQP)).transpose(1, 2).flatten(2)

    def _features(self, cache: Cache, x_BNP: Tensor) -> Tensor:
        """Return each cell's z-score, two flags, a constant and the phase of its waves."""
        z_BNP, nominal_BNP = cache.x_scaler(x_BNP), cache.nominal_BP[:, None].expand_as(x_BNP)
        phase_BNP = torch.where(nominal_BNP, 2 * x_BNP.nan_to_num().clamp(-1e6, 1e6), z_BNP)
        features = [z_BNP, x_BNP.isnan(), nominal_BNP, torch.ones_like(z_BNP), phase_BNP]
        return torch.stack([part.mT.to(self.head.weight) for part in features], -1)

    def _summarize(
        self, features_BPCF: Tensor, labels_BKCF: Tensor, size_BF: Tensor, mask_BC: Tensor | None
    ) -> list[Tensor]:
        """Return each column layer's keys and values for some of the context's columns."""
        cells_BKPCW, sources = self.cell(features_BPCF, labels_BKCF), []
        for layer in self.columns:
            sources.append(layer.summarize(cells_BKPCW, size_BF, mask_BC))
            if layer is not self.columns[-1]:
                cells_BKPCW = layer.scatter(cells_BKPCW, sources[-1])
        return sources

    def _rows(self, cache: Cache, features_BPNF: Tensor, labels_BKNF: Tensor | None) -> Tensor:
        """Run stages 1 to 3 on context or query rows, and return their tokens, [B, K, N, W]."""
        leading, parts = cache.columns[0].shape[:3], []
        step = 1 + CHUNK_TOKENS // leading.numel()
        for start in range(0, features_BPNF.shape[2], step):
            some = slice(start, start + step)
            labels = None if labels_BKNF is None else labels_BKNF[:, :, some]
            cells_BKPNW = self.cell(features_BPNF[:, :, some], labels).expand(*leading, -1, -1)
            for layer, source in zip(self.columns, cache.columns, strict=True):
                cells_BKPNW = layer.scatter(cells_BKPNW, source)
            parts.append(self.row(cells_BKPNW))
        return torch.cat(parts, 2)

    def _queries(self, cache: Cache, x_BQP: Tensor) -> Tensor:
        """Run stages 1 to 4 on query rows, which attend to the cached context only."""
        rows_BKQW = self._rows(cache, self._features(cache, x_BQP), None)
        for block, source in zip(self.icl, cache.rows, strict=True):
            rows_BKQW = block(rows_BKQW, source, cache.mask_BC)
        return rows_BKQW
