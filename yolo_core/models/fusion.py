"""Copies of a network that can only predict, and do it faster."""

import copy
from typing import cast

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from yolo_core.models.blocks import ConvUnit
from yolo_core.models.network import Network


def fused_copy(network: Network) -> Network:
    """A frozen float32 copy with each batch norm folded into the convolution before it."""
    fused = copy.deepcopy(network).float().eval().requires_grad_(False)
    for unit in fused.modules():
        if isinstance(unit, ConvUnit) and not isinstance(unit.norm, nn.Identity):
            conv, norm = unit.conv, cast(nn.BatchNorm2d, unit.norm)  # Or SyncBatchNorm, which has the same state.
            assert norm.running_mean is not None and norm.running_var is not None
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            unit.norm = nn.Identity()
        if isinstance(unit, nn.SiLU | nn.Mish):
            unit.inplace = True  # The values are still in the cache, and no gradient needs them.
    return fused
