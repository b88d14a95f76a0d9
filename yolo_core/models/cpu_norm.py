"""Batch norm and the activation after it as one operation, for training on a CPU.

torch makes six passes over the features for the two, and keeps two copies of them. This makes four and keeps one.
"""

import math
from typing import Any

import numba
import torch
from torch import Tensor, nn

from yolo_core.models import norm_kernels as kernels
from yolo_core.models.norm_kernels import Features

_ACTIVATIONS: dict[type, int] = {nn.SiLU: kernels.SILU, nn.LeakyReLU: kernels.LEAKY, nn.Mish: kernels.MISH}


def normalise_and_activate(features: Tensor, norm: nn.BatchNorm2d, activation: nn.Module) -> Tensor:
    """`activation(norm(features))` in training mode, for float32 or bfloat16."""
    dense = features.contiguous(memory_format=torch.channels_last)
    activated: Tensor = _Fused.apply(dense, norm.weight, norm.bias, norm, _ACTIVATIONS[type(activation)])
    return activated


def _rows(features: Tensor) -> Features:
    """A view of the features as the kernels take them. A loop over a few channels is too short for vectors to pay."""
    stored = (features.view(torch.uint16) if features.dtype == torch.bfloat16 else features).numpy()
    channels = stored.shape[1]
    pixels_per_row = math.gcd(stored.size // channels, 8 if channels < 128 else 1)
    return stored.transpose(0, 2, 3, 1).reshape(-1, pixels_per_row * channels)


def _parts() -> int:
    """How many pieces to cut the work into. The kernels take as many threads as torch does."""
    threads = torch.get_num_threads()
    if numba.get_num_threads() != threads or torch.get_num_threads() != threads:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        torch.set_num_threads(threads)  # The two share OpenMP, which Numba sets to every core as it starts.
    return 2 * threads


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, gain: Tensor, bias: Tensor, norm: Any, activation: int) -> Tensor:
        out, parts = torch.empty_like(features), _parts()
        state = gain.numpy(), bias.numpy(), norm.running_mean.numpy(), norm.running_var.numpy()
        saved = kernels.forward(_rows(features), state, norm.eps, norm.momentum, activation, parts, _rows(out))
        norm.num_batches_tracked.numpy()[...] += 1
        context.save_for_backward(features)
        context.arguments = saved, len(gain), activation, parts
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        (features,) = context.saved_tensors
        out, dense = torch.empty_like(features), gradient.contiguous(memory_format=torch.channels_last)
        saved, channels, activation, parts = context.arguments
        x, slopes = _rows(features), _rows(dense)
        of_gain, of_bias = kernels.backward(x, slopes, saved, channels, activation, parts, _rows(out))
        return out, torch.from_numpy(of_gain), torch.from_numpy(of_bias), None, None
