"""The parts that any Transformer has: a linear map, a norm, an MLP and an attention block."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, scaled_dot_product_attention, silu

HEAD_WIDTH = 16
HIDDEN_GAIN, OUTER_GAIN = 2.5, 8.0  # maps at the inputs and the outputs have the furthest to move


class Linear(nn.Module):
    """A map without a bias, which at first turns inputs of unit size into outputs of size `std`.

    Its weights are stored divided by `gain`. A step of Adam or Muon has the same size at any scale,
    so this multiplies their learning rate (as in Karras et al., 2018, arXiv:1710.10196), and the
    trainer's one default rate suits every model.
    """

    def __init__(self, n_in: int, n_out: int, std: float = 1.0, gain: float = HIDDEN_GAIN) -> None:
        super().__init__()
        self.gain = gain
        self.weight = nn.Parameter(torch.randn(n_out, n_in) * std / (gain * math.sqrt(n_in)))

    def forward(self, x__F: Tensor) -> Tensor:
        """Apply the map to the last axis."""
        return x__F @ (self.gain * self.weight).T


def norm(tokens__W: Tensor) -> Tensor:
    """Apply layer normalisation. It needs no weights, since a linear map always follows."""
    return layer_norm(tokens__W, tokens__W.shape[-1:])


class MLP(nn.Module):
    """A residual SwiGLU (Shazeer, 2020, arXiv:2002.05202), which can multiply two features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.up = Linear(width, 2 * width), Linear(width, 2 * width)
        self.down = Linear(2 * width, width, std=0)

    def forward(self, tokens__W: Tensor) -> Tensor:
        """Update each token by itself."""
        x__W = norm(tokens__W)
        return tokens__W + self.down(silu(self.gate(x__W)) * self.up(x__W))


class Block(nn.Module):
    """A pre-norm block: tokens attend to a source, and then each goes through an MLP.

    A token gates what it reads (Qiu et al., 2025, arXiv:2505.06708). So one block can multiply a
    cell's value by a slope that the source holds, which attention alone can only approximate.
    """

    def __init__(self, width: int, mlp: bool = True) -> None:
        super().__init__()
        self.head_width = math.gcd(width, HEAD_WIDTH)
        self.query, self.gate, self.out = (Linear(width, width) for _ in range(3))
        self.key_value = Linear(width, 2 * width)
        self.mlp = MLP(width) if mlp else nn.Identity()

    def source(self, tokens__SW: Tensor) -> Tensor:
        """Return the keys and the values of the tokens to attend to, as [..., S, 2 W]."""
        return self.key_value(norm(tokens__SW))

    def forward(self, tokens__NW: Tensor, source: Tensor, mask_BS: Tensor | None = None) -> Tensor:
        """Attend. `mask_BS` is added to the logits: a row's log weight, or -inf for padding."""
        x__NW = norm(tokens__NW)
        query__NW = self.query(x__NW).expand(*source.shape[:-2], -1, -1)
        query__HND, key__HSD, value__HSD = map(self._heads, (query__NW, *source.chunk(2, -1)))
        mask = None if mask_BS is None else _for_each(key__HSD, mask_BS)
        read__HND = scaled_dot_product_attention(query__HND, key__HSD, value__HSD, mask)
        read__NW = read__HND.transpose(1, 2).reshape(query__NW.shape)
        return self.mlp(tokens__NW + self.out(read__NW * (1 + self.gate(x__NW))))

    def attention(self, tokens__NW: Tensor, source: Tensor, mask_BS: Tensor | None) -> Tensor:
        """Return the weights with which `forward` reads the source, which it never stores."""
        query__HND = self._heads(self.query(norm(tokens__NW)))
        key__HSD = self._heads(source.chunk(2, -1)[0])
        logits__HNS = query__HND @ key__HSD.mT / math.sqrt(self.head_width)
        return (logits__HNS + (0 if mask_BS is None else _for_each(key__HSD, mask_BS))).softmax(-1)

    def _heads(self, tokens__NW: Tensor) -> Tensor:
        """Split into heads and merge the leading axes: torch's fast attention takes four axes."""
        return tokens__NW.flatten(0, -3).unflatten(-1, (-1, self.head_width)).transpose(1, 2)


def _for_each(key__HSD: Tensor, mask_BS: Tensor) -> Tensor:
    """Repeat an episode's mask for each of its outputs and columns."""
    return mask_BS.repeat_interleave(len(key__HSD) // len(mask_BS), 0)[:, None, None]
