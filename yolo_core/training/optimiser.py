"""Muon and SGD on one flat copy of the weights, so that an update is a few large operations.

Rates arrive as a tensor and nothing is read back, so an update can be recorded as a CUDA graph.
"""

from itertools import groupby

import torch
from torch import Tensor, nn
from torch.linalg import matrix_norm

from yolo_core.models.network import Network
from yolo_core.settings import Algorithm
from yolo_core.torch_internals import foreach_add_, foreach_copy_

MAX_GRADIENT_NORM = 10.0
ADAM_SQUARES_DECAY = 0.99
# The coefficients of x, x^3 and x^5. Each polynomial is the one closest to 1 on what the last leaves of 0.005 to 1,
# with 5% of room above for rounding. The four come as near as Muon's usual five, and end within 0.13 of 1.
NEWTON_SCHULZ = (
    (7.9131, -21.1382, 14.1989),
    (3.7599, -2.5482, 0.4421),
    (3.1322, -2.1457, 0.4040),
    (2.2120, -1.4872, 0.3464),
)


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Push the singular values of (count, rows, columns) towards 1, by Newton-Schulz iterations."""
    tall = matrices.shape[1] > matrices.shape[2]
    wide = matrices.mT if tall else matrices
    wide = (wide / (matrix_norm(wide, keepdim=True) + 1e-20)).to(dtype).contiguous()
    for linear, cubic, quintic in NEWTON_SCHULZ:
        gram = wide @ wide.mT
        wide = torch.baddbmm(wide, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), wide, beta=linear)
    return (wide.mT if tall else wide).float()


class Optimiser:
    """The flat order is: hidden kernels sorted by shape, the output kernels, then biases and batch-norm gains."""

    def __init__(self, network: Network, algorithm: Algorithm, weight_decay: float, dtype: torch.dtype) -> None:
        self.algorithm, self.weight_decay = algorithm, weight_decay
        self.dtype = dtype if dtype == torch.bfloat16 else torch.float32
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        # A convolution has a bias only where no batch norm follows it, which is at the outputs.
        outputs = {
            id(each.weight) for each in network.modules() if isinstance(each, nn.Conv2d) and each.bias is not None
        }
        hidden = sorted((each for each in trained if each.ndim == 4 and id(each) not in outputs), key=_matrix_shape)
        kernels = hidden + [each for each in trained if each.ndim == 4 and id(each) in outputs]
        self.parameters = kernels + [each for each in trained if each.ndim != 4]
        self.stacks = [(len(list(alike)), *shape) for shape, alike in groupby(hidden, _matrix_shape)]
        self.hidden_size = sum(each.numel() for each in hidden)
        self.kernels_size = sum(each.numel() for each in kernels)

        self.weights = trained[0].new_zeros(sum(each.numel() for each in trained))
        self.gradient = torch.zeros_like(self.weights)
        self.weight_views, self.gradient_views = self._views(self.weights), self._views(self.gradient)
        self.state = {
            "momentum": torch.zeros_like(self.weights),
            "squares": torch.zeros_like(self.weights[self.hidden_size :]),
            "updates": self.weights.new_zeros(()),
        }

    def _views(self, flat: Tensor) -> list[Tensor]:
        pieces = flat.split([each.numel() for each in self.parameters])
        return [
            piece.view(each.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2) if each.ndim == 4 else piece
            for piece, each in zip(pieces, self.parameters, strict=True)
        ]

    def collect_gradient(self) -> None:
        """Add the last backward pass to the gradient of the next update."""
        foreach_add_(self.gradient_views, [each.grad for each in self.parameters])  # type: ignore[misc]
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def update(self, kernel_rate: Tensor, other_rate: Tensor, momentum: Tensor) -> Tensor:
        """Apply the gradient and clear it. Returns whether it was finite; if not, no weight or state has changed."""
        foreach_copy_(self.weight_views, list[Tensor](self.parameters))
        norm = self.gradient.norm()
        finite: Tensor = norm.isfinite()
        self.gradient.mul_((MAX_GRADIENT_NORM / (norm + 1e-6)).clamp(max=1)).nan_to_num_(0)
        self.state["updates"] += finite
        if self.algorithm == "sgd":
            self._sgd(kernel_rate * finite, momentum, finite)
        else:
            self.state["momentum"].lerp_(self.gradient, (1 - momentum) * finite)
            self._muon(kernel_rate * finite, momentum)
            self._adam(other_rate * finite, momentum, finite)
        self.gradient.zero_()
        foreach_copy_(list[Tensor](self.parameters), self.weight_views)
        return finite

    def _sgd(self, rate: Tensor, momentum: Tensor, finite: Tensor) -> None:
        self.gradient[: self.kernels_size].addcmul_(self.weights[: self.kernels_size], self.weight_decay * finite)
        velocity = self.state["momentum"].mul_(torch.where(finite, momentum, 1)).add_(self.gradient)
        self.weights -= rate * (self.gradient + momentum * velocity)

    def _muon(self, rate: Tensor, momentum: Tensor) -> None:
        """Muon (Jordan et al., 2024), scaled to move each kernel by `rate` times its norm, which is then restored.

        Batch norm follows every hidden kernel, so only its direction matters. With the norm fixed, one rate
        suits fresh and pretrained weights of any scale, and there is no weight decay to tune.
        """
        hidden, sizes = slice(self.hidden_size), [count * rows * columns for count, rows, columns in self.stacks]
        nesterov = self.gradient[hidden].lerp_(self.state["momentum"][hidden], momentum)
        for shape, flat, slope in zip(
            self.stacks, self.weights[hidden].split(sizes), nesterov.split(sizes), strict=True
        ):
            kernels, direction = flat.view(shape), orthogonalise(slope.view(shape), self.dtype)
            norm = matrix_norm(kernels, keepdim=True)
            kernels.addcmul_(direction, rate * norm / (matrix_norm(direction, keepdim=True) + 1e-12), value=-1)
            kernels *= norm / (matrix_norm(kernels, keepdim=True) + 1e-12)

    def _adam(self, rate: Tensor, momentum: Tensor, finite: Tensor) -> None:
        rest, updates = slice(self.hidden_size, None), self.state["updates"].clamp(min=1)
        squares = self.state["squares"].lerp_(self.gradient[rest].square(), (1 - ADAM_SQUARES_DECAY) * finite)
        deviation = (squares / (1 - ADAM_SQUARES_DECAY**updates)).sqrt() + 1e-8
        self.weights[rest] -= rate / (1 - momentum**updates) * self.state["momentum"][rest] / deviation


def _matrix_shape(kernel: Tensor) -> tuple[int, int]:
    return len(kernel), kernel[0].numel()
