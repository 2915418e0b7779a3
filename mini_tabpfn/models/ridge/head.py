"""The head: a row's final estimate and tokens become a predictive distribution.

One small network scores every class, so any number of classes works.
"""

from torch import Tensor, nn

from mini_tabpfn.models.predictions import ClassPrediction, Mixture, Prediction
from mini_tabpfn.models.ridge.blocks import SetMLP, normed, zero_linear
from mini_tabpfn.models.ridge.rows import RowState
from mini_tabpfn.models.ridge.targets import Targets

INIT_SHARPNESS = 4.5  # of two classes, one whose estimate is 1 starts at a probability of 0.99
LOGIT_GAIN, MEAN_GAIN = 2, 0.5  # learned shifts move a logit readily, and the mean with care
# The Gaussians start from narrow to wide, relative to the context's error, to allow heavy tails.
INIT_LOG_STDS = (-1.0, -0.5, -0.1, 0.5)
MAX_LOG_GAIN, MAX_LOG_STD = 3, 4  # bound the learned factors, so that none overflows
MIN_RELATIVE_STD, MIN_STD = 0.05, 1e-3  # no Gaussian collapses on a repeated target value


class Head(nn.Module):
    """Turns query rows into class logits, or into a mixture of Gaussians."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = SetMLP(width // 2)
        self.classification = zero_linear(width // 2, 2)
        self.regression = zero_linear(width, 2 + 3 * len(INIT_LOG_STDS))

    def forward(self, rows: RowState, targets: Targets, rmse_B1K: Tensor) -> Prediction:
        """Return the distribution of each row's label.

        For classes, logit = sharpness * estimated probability + shift. For a number, the mixture's
        mean is the estimate plus a shift, and its width is a multiple of the context's RMSE.
        """
        tokens_BNKV = normed(self.mlp(rows.tokens_BNKV))
        if targets.n_classes is not None:
            shift_BNK, log_gain_BNK = self.classification(tokens_BNKV).unbind(-1)
            log_gain_BN1 = log_gain_BNK.mean(-1, keepdim=True).clamp(-MAX_LOG_GAIN, MAX_LOG_GAIN)
            logits_BNK = INIT_SHARPNESS * log_gain_BN1.exp() * targets.probs(rows.estimate_BNK)
            return ClassPrediction(logits_BNK + LOGIT_GAIN * shift_BNK)

        sizes = [1, 1] + [len(INIT_LOG_STDS)] * 3
        outputs = self.regression(tokens_BNKV.flatten(2)).split(sizes, -1)
        shift_BN1, log_width_BN1, logits_BNM, offsets_BNM, log_stds_BNM = outputs
        rmse_B11 = rmse_B1K[..., :1]  # output 0 is the z-score of the target
        width_BN1 = rmse_B11 * log_width_BN1.clamp(-MAX_LOG_STD, MAX_LOG_STD).exp()
        log_weights_BNM = logits_BNM.log_softmax(-1)
        # Centred offsets shape the distribution without moving its mean.
        offsets_BNM = offsets_BNM - (log_weights_BNM.exp() * offsets_BNM).sum(-1, keepdim=True)
        mean_BN1 = rows.estimate_BNK[..., :1] + MEAN_GAIN * shift_BN1 * rmse_B11
        log_stds_BNM = log_stds_BNM.clamp(-MAX_LOG_STD, MAX_LOG_STD)
        stds_BNM = (log_stds_BNM + log_stds_BNM.new_tensor(INIT_LOG_STDS)).exp()
        return Mixture(
            log_weights_BQM=log_weights_BNM,
            means_BQM=mean_BN1 + offsets_BNM * width_BN1,
            stds_BQM=(stds_BNM + MIN_RELATIVE_STD) * width_BN1 + MIN_STD,
            loc_B1=targets.loc_B1K[..., 0],
            scale_B1=targets.scale_B11[..., 0],
        )
