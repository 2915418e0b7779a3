"""A Transformer that predicts a table's labels in one pass: cell -> column -> row -> ICL -> head.

It holds no learning algorithm. Pretraining on many tasks has to find one, as in prior-data fitted
networks (Müller et al., 2022, arXiv:2112.10510). The stages are those of TabICL (Qu et al., 2025,
arXiv:2502.05564): each row shrinks to one token before the in-context learning (ICL), so attention
between all pairs of rows is paid for once, and not in every column.

Keys and values come only from a row's own cells or from context rows, so no query row can affect
another. There is no position embedding, so neither rows nor columns have an order.

`__init__.py` has the shape letters, and `blocks.py` the attention block.
"""

from typing import NamedTuple, Self, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad

from mini_tabpfn.data.episode import Context
from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.predictions import ClassPrediction, Mixture, Prediction
from mini_tabpfn.models.transformer.blocks import MLP, OUTER_GAIN, Block, Linear, norm

INDUCING_POINTS, CLS_TOKENS = 8, 4
FREQUENCIES = [0.5 * 1.35**i for i in range(8)]  # radians for each standard deviation
LOG_STDS = [-0.4, -0.15, 0.05, 0.3]  # the Gaussians start unequal, or they would stay equal
N_OUTPUTS = 1 + 3 * len(LOG_STDS)
LOGIT_GAIN, OFFSET_GAIN = 4, 0.3  # a logit has far to move, and a Gaussian stays near the mean
MIN_STD, MAX_LOG_STD = 1e-3, 5  # no Gaussian collapses on a repeated value, or overflows
LINEAR_RANGE = 3  # z-scores beyond it are squashed
MAX_Z_SCORE, MAX_VALUE, MAX_CODE = 1e3, 1e150, 1e6  # keep any cell's features finite
CHUNK_TOKENS = 2**17  # a large table's cells become tokens this many at a time


class Scaler(NamedTuple):
    """Each column's weighted mean and standard deviation in the context, in float64."""

    loc_B1P: Tensor
    scale_B1P: Tensor

    @classmethod
    def fit(cls, x_BCP: Tensor, weight_BC: Tensor) -> Self:
        """Measure from one of the column's values, so that a constant one has a scale of 0."""
        weight_BCP = weight_BC[..., None] * ~x_BCP.isnan()
        weight_BCP = (weight_BCP / weight_BCP.sum(1, keepdim=True)).nan_to_num()
        x_BCP = x_BCP.double().nan_to_num().clamp(-MAX_VALUE, MAX_VALUE)
        origin_B1P = x_BCP.gather(1, weight_BCP.argmax(1, keepdim=True))
        loc_B1P = origin_B1P + (weight_BCP * (x_BCP - origin_B1P)).sum(1, keepdim=True)
        return cls(loc_B1P, (weight_BCP * (x_BCP - loc_B1P).square()).sum(1, keepdim=True).sqrt())

    def __call__(self, x_BNP: Tensor) -> Tensor:
        """Return z-scores, with 0 for a missing cell. An outlier's grows only logarithmically."""
        z_BNP = torch.where(self.scale_B1P > 0, (x_BNP - self.loc_B1P) / self.scale_B1P, 0)
        z_BNP = z_BNP.nan_to_num().clamp(-MAX_Z_SCORE, MAX_Z_SCORE)
        inner_BNP = z_BNP.clamp(-LINEAR_RANGE, LINEAR_RANGE)
        return inner_BNP + (z_BNP - inner_BNP).asinh()


class CellEmbedding(nn.Module):
    """1. Cell: a token for each value, from its z-score, its flags and waves of the z-score.

    Waves let a linear map tell a column's ranges apart (Gorishniy et al., 2022, arXiv:2203.05556).
    A nominal cell has waves of its level's code instead, which differ even between neighbours.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.value = Linear(4, width, std=2, gain=OUTER_GAIN)
        self.waves = Linear(2 * len(FREQUENCIES), width, std=0.3, gain=OUTER_GAIN)

    def forward(self, x_BNP: Tensor, z_BNP: Tensor, nominal_BP: Tensor) -> Tensor:
        """Return [B, 1, P, N, W]. The outputs share these tokens until they meet the labels."""
        weight, nominal_BNP = self.value.weight, nominal_BP[:, None].expand_as(x_BNP)
        features = z_BNP, x_BNP.isnan(), nominal_BNP, torch.ones_like(z_BNP)
        features_BPNF = torch.stack([feature.mT.to(weight) for feature in features], -1)
        code_BNP = x_BNP.nan_to_num().clamp(-MAX_CODE, MAX_CODE)
        phase_BPN = torch.where(nominal_BNP, 2 * code_BNP, z_BNP).mT.to(weight).contiguous()
        angles_BPNF = phase_BPN[..., None] * weight.new_tensor(FREQUENCIES)
        waves_BPNF = torch.cat([angles_BPNF.sin(), angles_BPNF.cos()], -1)
        return (self.value(features_BPNF) + self.waves(waves_BPNF))[:, None]


class LabelEmbedding(nn.Module):
    """Adds a context row's label to its cells or its row token, and also scales them by it.

    The scaling puts value times label in each cell, and the mean of that is their covariance.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale, self.shift = (Linear(4, width, gain=OUTER_GAIN) for _ in range(2))

    def forward(self, tokens__CW: Tensor, labels__CF: Tensor) -> Tensor:
        """Return token (1 + scale(label)) + shift(label), as in FiLM (arXiv:1709.07871)."""
        return tokens__CW * (1 + self.scale(labels__CF)) + self.shift(labels__CF)


class ColumnLayer(nn.Module):
    """2. Column: inducing points attend to a column's context cells, and all its cells to them.

    A cell thus learns what its value means for the label, at a cost that is linear in the rows.
    This is the induced set attention of Lee et al., 2019, arXiv:1810.00825.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.points = Linear(3, INDUCING_POINTS * width, std=0.3, gain=OUTER_GAIN)
        self.gather = Block(width)
        self.scatter = Block(width, mlp=False)  # cells are many, so they skip the MLP

    def summarize(self, cells_BKPCW: Tensor, size_BF: Tensor, mask_BC: Tensor | None) -> Tensor:
        """Return the source for `scatter`. An average hides the table's size, so that is given."""
        points_B11IW = self.points(size_BF).view(len(size_BF), 1, 1, INDUCING_POINTS, -1)
        points_BKPIW = self.gather(points_B11IW, self.gather.source(cells_BKPCW), mask_BC)
        return self.scatter.source(points_BKPIW)


class RowLayer(nn.Module):
    """3. Row: CLS tokens attend over a row's cells, and together become the row's token.

    They are the same in every row, so they can be the queries as they are, and the cells the keys.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cls = Linear(width, CLS_TOKENS, gain=OUTER_GAIN)
        self.out, self.mlp = Linear(CLS_TOKENS * width, width), MLP(width)

    def forward(self, cells_BKPNW: Tensor) -> Tensor:
        """Return the row tokens, as [B, K, N, W]."""
        cells_BKNPW = norm(cells_BKPNW.transpose(2, 3))
        cls_BKNTW = self.cls(cells_BKNPW).mT.softmax(-1) @ cells_BKNPW
        return self.mlp(self.out(cls_BKNTW.flatten(-2)))


def mixture(outputs_BQF: Tensor, y_scaler: Scaler) -> Mixture:
    """Read the head's outputs as a shared mean, and each Gaussian's weight, offset and width."""
    logits_BQM, offsets_BQM, log_stds_BQM = outputs_BQF[..., 1:].chunk(3, -1)
    log_stds_BQM = (log_stds_BQM + log_stds_BQM.new_tensor(LOG_STDS)).clamp(max=MAX_LOG_STD)
    means_BQM = outputs_BQF[..., :1] + OFFSET_GAIN * offsets_BQM
    loc_B1, scale_B1 = y_scaler.loc_B1P[:, 0], y_scaler.scale_B1P[:, 0]
    stds_BQM = log_stds_BQM.exp() + MIN_STD
    return Mixture(logits_BQM.log_softmax(-1), means_BQM, stds_BQM, loc_B1, scale_B1)


class Cache(NamedTuple):
    """All that the network keeps of the context."""

    x_scaler: Scaler
    y_scaler: Scaler
    nominal_BP: Tensor
    n_classes: int | None
    mask_BC: Tensor | None  # each row's log weight, which is -inf for padding
    columns: list[Tensor]  # each column layer's keys and values, as [B, K, P, I, 2 W]
    rows: list[Tensor]  # each ICL block's, as [B, K, C, 2 W]


class Transformer(InContextModel):
    """The five stages, with as many column layers and ICL blocks as `config.layers` lists.

    Every task becomes K numeric outputs, each class against the rest, which pass through the same
    weights side by side. So one checkpoint serves numbers and any number of classes.
    """

    masks_padding = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, width, count = config, config.width, list(config.layers).count
        self.cell, self.cell_label = CellEmbedding(width), LabelEmbedding(width)
        columns = nn.ModuleList(ColumnLayer(width) for _ in range(count("column")))
        self.columns = cast(list[ColumnLayer], columns)
        self.row, self.row_label = RowLayer(width), LabelEmbedding(width)
        self.icl = cast(list[Block], nn.ModuleList(Block(width) for _ in range(count("icl"))))
        self.head = Linear(width, N_OUTPUTS, std=0, gain=OUTER_GAIN)  # zeros predict at chance

    def encode(self, context: Context) -> Cache:
        """Take the labelled rows through the stages, and keep their keys and values."""
        x_BCP, y_BC, n_classes = context.x_BCP, context.y_BC, context.n_classes
        weight_BC = torch.ones_like(y_BC) if context.weight_BC is None else context.weight_BC
        weight_BC = weight_BC / weight_BC.double().sum(1, keepdim=True)
        mask_BC = None if context.weight_BC is None else weight_BC.log().to(self.head.weight)
        y_BCK = y_BC[..., None] if n_classes in (None, 2) else one_hot(y_BC.long(), n_classes)
        scalers = Scaler.fit(x_BCP, weight_BC), Scaler.fit(y_BCK, weight_BC)
        cache = Cache(*scalers, context.nominal_BP, n_classes, mask_BC, columns=[], rows=[])

        # A label is its z-score and three flags: a number, one of two classes, or one of more.
        z_BKC = cache.y_scaler(y_BCK).mT.to(self.head.weight)
        kinds = n_classes is None, n_classes == 2, n_classes not in (None, 2)
        labels_BKCF = torch.stack([z_BKC, *(torch.full_like(z_BKC, kind) for kind in kinds)], -1)

        cache.columns.extend(self._summarize_columns(cache, x_BCP, labels_BKCF, weight_BC))
        rows_BKCW = self.row_label(self._row_tokens(cache, x_BCP), labels_BKCF)
        for block in self.icl:  # 4. ICL: the labelled rows attend to each other.
            cache.rows.append(block.source(rows_BKCW))
            if block is not self.icl[-1]:  # whose output nothing would read
                rows_BKCW = block(rows_BKCW, cache.rows[-1], mask_BC)
        return cache

    def decode(self, cache: Cache, x_BQP: Tensor) -> Prediction:
        """5. Head: a logit for each class, or a mixture of Gaussians for a number."""
        outputs_BKQF = self.head(norm(self._queries(cache, x_BQP)[-1])).to(self.head.weight)
        if cache.n_classes is not None:
            logits_BQK = LOGIT_GAIN * outputs_BKQF[..., 0].mT
            return ClassPrediction(pad(logits_BQK, (1, 0)) if cache.n_classes == 2 else logits_BQK)
        return mixture(outputs_BKQF[:, 0], cache.y_scaler)

    def embed(self, cache: Cache, x_BQP: Tensor) -> Tensor:
        """Return the row tokens that the head reads, as [B, Q, K x W]."""
        return norm(self._queries(cache, x_BQP)[-1]).transpose(1, 2).flatten(2)

    def context_weights(self, cache: Cache, x_BQP: Tensor) -> Tensor:
        """Return the ICL attention, averaged over blocks, outputs and heads, as [B, Q, C]."""
        blocks = zip(self.icl, self._queries(cache, x_BQP)[:-1], cache.rows, strict=True)
        each_BQC = (
            block.attention(rows_B1QW, source, cache.mask_BC).mean(1)
            for block, rows_BKQW, sources in blocks
            for rows_B1QW, source in zip(rows_BKQW.split(1, 1), sources.split(1, 1), strict=True)
        )
        return sum(each_BQC, next(each_BQC)) / (len(self.icl) * cache.rows[0].shape[1])

    def _summarize_columns(
        self, cache: Cache, x_BCP: Tensor, labels_BKCF: Tensor, weight_BC: Tensor
    ) -> list[Tensor]:
        """Return each column layer's keys and values. Only inducing points see labelled cells."""
        # The table's size as 10 / sqrt(effective rows), 1 / sqrt(columns) and a constant. Unlike
        # counts, these level off on tables that are larger than any in pretraining.
        size_BF = labels_BKCF.new_ones(len(x_BCP), 3)
        size_BF[:, 0], size_BF[:, 1] = 10 * weight_BC.norm(dim=1), x_BCP.shape[2] ** -0.5
        step, sources = 1 + CHUNK_TOKENS // labels_BKCF.shape[:3].numel(), []
        inputs = x_BCP, cache.x_scaler(x_BCP), cache.nominal_BP
        for some_columns in zip(*(part.split(step, -1) for part in inputs), strict=True):
            cells_BKPCW = self.cell(*some_columns)
            for layer in self.columns:
                labelled_BKPCW = self.cell_label(cells_BKPCW, labels_BKCF[:, :, None])
                sources.append(layer.summarize(labelled_BKPCW, size_BF, cache.mask_BC))
                if layer is not self.columns[-1]:
                    cells_BKPCW = layer.scatter(cells_BKPCW, sources[-1])
        return [torch.cat(sources[i :: len(self.columns)], 2) for i in range(len(self.columns))]

    def _row_tokens(self, cache: Cache, x_BNP: Tensor) -> Tensor:
        """Run stages 1 to 3, alike for context and query rows, and return [B, K, N, W]."""
        parts = []
        for some_BNP in x_BNP.split(1 + CHUNK_TOKENS // cache.columns[0].shape[:3].numel(), 1):
            cells_BKPNW = self.cell(some_BNP, cache.x_scaler(some_BNP), cache.nominal_BP)
            for layer, source in zip(self.columns, cache.columns, strict=True):
                cells_BKPNW = layer.scatter(cells_BKPNW, source)
            parts.append(self.row(cells_BKPNW))
        return torch.cat(parts, 2)

    def _queries(self, cache: Cache, x_BQP: Tensor) -> list[Tensor]:
        """Return the query rows' tokens before ICL and after each block, as [B, K, Q, W]."""
        tokens = [self._row_tokens(cache, x_BQP)]
        for block, source in zip(self.icl, cache.rows, strict=True):
            tokens.append(block(tokens[-1], source, cache.mask_BC))
        return tokens
