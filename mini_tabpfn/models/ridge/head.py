"""The head: a row's estimate and tokens become a distribution.

One small network scores every class, so any number of classes works.

Shape letters: B episodes, N rows, K outputs, V a row token's width, M mixture components.
"""

from torch import Tensor, nn

from mini_tabpfn.models.predictions import ClassPrediction, Mixture, Prediction
from mini_tabpfn.models.ridge.blocks import Mixer, normed, zero_linear
from mini_tabpfn.models.ridge.rows import Rows
from mini_tabpfn.models.ridge.targets import Targets

LOG_SCALES = (-1.0, -0.5, -0.1, 0.5)  # of the mixture's components, relative to the context's error


class Head(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mixer = Mixer(width // 2)
        self.classes = zero_linear(width // 2, 2)
        self.numbers = zero_linear(width, 2 + 3 * len(LOG_SCALES))

    def forward(self, rows: Rows, targets: Targets, spread_B1K: Tensor) -> Prediction:
        tokens_BNKV = normed(self.mixer(rows.tokens_BNKV))
        if targets.n_classes is not None:
            shift_BNK, sharpness_BNK = self.classes(tokens_BNKV).unbind(-1)
            sharpness_BN1 = 4.5 * sharpness_BNK.mean(-1, keepdim=True).clamp(-3, 3).exp()
            return ClassPrediction(
                sharpness_BN1 * targets.shares(rows.estimate_BNK) + 2 * shift_BNK
            )

        sizes = [1, 1] + [len(LOG_SCALES)] * 3
        outputs = self.numbers(tokens_BNKV.flatten(2)).split(sizes, -1)
        shift_BN1, width_BN1, logits_BNM, offsets_BNM, scales_BNM = outputs
        spread_B11 = spread_B1K[..., :1]
        width_BN1 = spread_B11 * width_BN1.clamp(-4, 4).exp()
        log_weights_BNM = logits_BNM.log_softmax(-1)
        # Centred offsets shape the distribution and leave its mean where the estimate put it.
        offsets_BNM = offsets_BNM - (log_weights_BNM.exp() * offsets_BNM).sum(-1, keepdim=True)
        mean_BN1 = rows.estimate_BNK[..., :1] + 0.5 * shift_BN1 * spread_B11
        scales_BNM = (scales_BNM.clamp(-4, 4) + scales_BNM.new_tensor(LOG_SCALES)).exp()
        return Mixture(
            log_weights_BQM=log_weights_BNM,
            means_BQM=mean_BN1 + offsets_BNM * width_BN1,
            stds_BQM=(scales_BNM + 0.05) * width_BN1 + 1e-3,
            loc_B1=targets.centre_B1K[..., 0],
            scale_B1=targets.unit_B11[..., 0],
        )
