"""Large matrix products, by the faster of torch's two CPU libraries. It changes only the speed.

`@` goes to MKL, which leaves AVX-512 unused on AMD processors. oneDNN uses it on any processor, and
is then twice as fast. It has no gradient here, and a set-up cost that small products do not repay.
"""

import torch
from torch import Tensor
from torch.nn.functional import linear

MIN_MULTIPLICATIONS, MIN_INNER_SIZE = 5e7, 64  # below either, converting the matrices costs more
_HAS_AVX512 = torch.backends.mkldnn.is_available() and (
    torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Return a @ b, for two batches of matrices with the same leading axes."""
    (n_rows, n_inner), n_columns = a.shape[-2:], b.shape[-1]
    is_large = n_rows * n_inner * n_columns >= MIN_MULTIPLICATIONS and n_inner >= MIN_INNER_SIZE
    is_plain = a.is_cpu and a.dtype == b.dtype == torch.float32 and not torch.is_grad_enabled()
    if not (_HAS_AVX512 and is_large and is_plain) or torch.is_autocast_enabled("cpu"):
        return a @ b
    pairs = zip(a.flatten(0, -3), b.flatten(0, -3), strict=True)
    products = [linear(left.to_mkldnn(), right.T).to_dense() for left, right in pairs]
    joined = products[0] if len(products) == 1 else torch.stack(products)
    return joined.reshape(*a.shape[:-1], n_columns)
