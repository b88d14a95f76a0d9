"""One training step, alone or as one of the ranks of the default process group."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import Tensor, nn

from yolo_core.errors import InputError
from yolo_core.models.network import Network
from yolo_core.precision import fast_dtype
from yolo_core.settings import LossSettings
from yolo_core.torch_internals import foreach_add_, foreach_copy_, foreach_mul_, foreach_sub
from yolo_core.training.cuda import CudaGraph
from yolo_core.training.device_batch import DeviceBatch, network_input
from yolo_core.training.optimiser import Optimiser
from yolo_core.training.schedule import OptimiserSpec

SMALL_BATCH = 8


class TrainingStep:
    """Owns the trained network, its EMA and the optimiser. A call never waits for its own work."""

    def __init__(
        self,
        network: Network,
        loss: LossSettings,
        optimiser: OptimiserSpec,
        steps: int,
        batch_size: int,
        device: torch.device,
        *,
        dtype: torch.dtype | None = None,
        compiled: bool = False,
    ) -> None:
        """`loss` has no blanks, and `batch_size` is global."""
        self.schedule, self.steps, self.batch_size = optimiser, steps, batch_size
        self.device, self.dtype, self.compiled = device, dtype or fast_dtype(device), compiled
        self.workers = dist.get_world_size() if dist.is_initialized() else 1
        self.network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.ema = copy.deepcopy(network).requires_grad_(False).eval()
        if self._shares_batch_norm(optimiser.sync_batch_norm):
            nn.SyncBatchNorm.convert_sync_batchnorm(network)
        _freeze(network, optimiser.freeze)
        for norm in network.modules():
            if isinstance(norm, nn.BatchNorm2d | nn.SyncBatchNorm):
                norm.momentum = optimiser.batch_norm_momentum
                norm.train(norm.training and norm.momentum > 0)
        self.optimiser = Optimiser(network, optimiser.algorithm, optimiser.weight_decay, self.dtype)
        self.loss = network.heads.loss(loss, network.config.image_size, batch_size).to(device)
        self.loss_scale = torch.full((), 1024.0 if self.dtype == torch.float16 else 1.0, device=device)
        self._ema_and_current = [
            [each for each in net.state_dict().values() if each.is_floating_point()] for net in (self.ema, network)
        ]
        own_norms = [each for each in network.modules() if isinstance(each, nn.BatchNorm2d) and each.training]
        self._statistics = [each for norm in own_norms for each in norm.buffers() if each.is_floating_point()]

        def fast(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
            return torch.compile(function, dynamic=False, **options) if compiled else function

        # The network compiles apart from the loss, so that a longer box list recompiles only the loss. Alone on a
        # GPU the whole pass is one CUDA graph; under DDP the compiler makes one for each bucket of gradients.
        replica = self._distributed(network)
        alone = replica is network
        self._input = fast(network_input, fullgraph=True)
        self._forward = fast(replica, fullgraph=alone, mode=None if alone else "reduce-overhead")
        self._assign = fast(self.loss.assign, fullgraph=True)
        self._loss = fast(self.loss, fullgraph=True)
        self._backward: Callable[..., Any] = self.backward
        self._update: Callable[..., Any] = self._apply_update
        if device.type == "cuda":
            torch.backends.cudnn.benchmark = compiled  # Trying every kernel takes 20 s, which only a long run repays.
            self._backward = CudaGraph(self.backward) if alone else self.backward
            self._update, self._last_step = CudaGraph(self._apply_update), torch.cuda.Event()

    def __call__(self, batch: DeviceBatch, step: int) -> Tensor:
        """Train on `batch` as step number `step`. Returns this rank's share of each of `loss.names`."""
        losses: Tensor = self._backward(*batch)
        if (step + 1) % self.schedule.batches_per_update == 0 or step + 1 == self.steps:
            rates = torch.tensor(self.schedule.at(step, self.steps), pin_memory=self.device.type == "cuda")
            self._update(rates.to(self.device, non_blocking=True))
        if self.device.type == "cuda":
            # One step in hand keeps the GPU busy. More would pile up batches and hide a wait for data.
            self._last_step.synchronize()
            self._last_step.record()
        return losses

    def backward(self, images: Tensor, boxes: Tensor, colours: Tensor | None) -> Tensor:
        """Add a batch's gradient to the optimiser's, and return its losses."""
        pixels = self._input(images, colours, self.dtype)
        with torch.autocast("cuda" if pixels.is_cuda else "cpu", self.dtype, enabled=self.dtype != torch.float32):
            outputs = self._forward(pixels)
        targets, totals = self._assign([each.detach() for each in outputs], boxes)
        if dist.is_initialized():
            dist.all_reduce(totals)
        losses: Tensor = self._loss(outputs, boxes, targets, totals)
        # The gradient is the sum over the batch's images; DDP averages the ranks' shares, which must add up.
        (losses.sum() * self.loss_scale * (self.batch_size * self.workers)).backward()
        self.optimiser.collect_gradient()
        if dist.is_initialized() and self._statistics:
            self._pool_statistics()
        return losses.detach()

    def _pool_statistics(self) -> None:
        """Give every rank the mean of batch norm's running statistics: one rank's alone are noisier, and cost AP.

        Doing so at every step keeps the ranks alike, so that one rank's checkpoint restores them all.
        """
        pooled = torch.cat(self._statistics) / self.workers
        dist.all_reduce(pooled)
        foreach_copy_(self._statistics, pooled.split([len(each) for each in self._statistics]))

    @torch.no_grad()
    def _apply_update(self, rates: Tensor) -> None:
        kernel_rate, other_rate, momentum, ema_share = rates
        if self.dtype == torch.float16:
            self.optimiser.gradient /= self.loss_scale
        finite = self.optimiser.update(kernel_rate, other_rate, momentum)
        if self.dtype == torch.float16:
            # An overflow halves the scale, which otherwise doubles every 1,000 updates.
            self.loss_scale *= torch.where(finite, 2 ** (1 / 1000), 0.5)
        ema, current = self._ema_and_current
        change = foreach_sub(current, ema)
        foreach_mul_(change, ema_share * finite)
        foreach_add_(ema, change)

    def _shares_batch_norm(self, sync: bool | Literal["auto"]) -> bool:
        if self.device.type != "cuda" or not dist.is_initialized():
            return False
        return self.workers > 1 and self.batch_size < SMALL_BATCH * self.workers if sync == "auto" else sync

    def _distributed(self, network: Network) -> nn.Module:
        if not dist.is_initialized():
            return network
        # Looking for unused parameters stops DDP from regrouping its buckets after the first step, which would
        # make a resumed run on three or more CPU workers add gradients in another order than an unbroken one.
        on_cpu = self.device.type == "cpu"
        return nn.parallel.DistributedDataParallel(network, broadcast_buffers=False, find_unused_parameters=on_cpu)

    def state(self) -> dict[str, Tensor]:
        """The live tensors that, with `network` and `ema`, make up all that the next step depends on."""
        pending = {"gradient": self.optimiser.gradient} if self.schedule.batches_per_update > 1 else {}
        return {**self.optimiser.state, **pending, "loss_scale": self.loss_scale}

    def restore(self, network: Network, ema: Network, state: Mapping[str, Tensor]) -> None:
        """Copy them into the live tensors, whose addresses CUDA graphs and DDP hold."""
        self.network.load_state_dict(network.state_dict())
        self.ema.load_state_dict(ema.state_dict())
        for name, tensor in self.state().items():
            tensor.copy_(state[name])

    def is_finite(self) -> bool:
        """Whether every weight and statistic is. This waits for the device."""
        return bool(torch.cat([each.flatten() for each in self._ema_and_current[1]]).isfinite().all())


def _freeze(network: Network, count: int) -> None:
    if count >= len(network.layers):
        raise InputError(
            f"optimiser.freeze is {count}, but {network.config.preset} has {len(network.layers)} layers. "
            "Freeze fewer than that."
        )
    for layer in list(network.layers)[:count]:
        layer.requires_grad_(False).eval()
