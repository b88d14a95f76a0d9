import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist

from yolo_core.augment.sample import Batch
from yolo_core.errors import InputError
from yolo_core.models.config import default_config
from yolo_core.models.network import Network
from yolo_core.models.presets import PRESETS
from yolo_core.settings import LossSettings, OptimiserSettings
from yolo_core.training.device_batch import padded_length, to_device
from yolo_core.training.optimiser import Optimiser, orthogonalise
from yolo_core.training.recipe import RunShape, resolve_loss, resolve_optimiser
from yolo_core.training.step import TrainingStep

CPU = torch.device("cpu")
SHARES = range(2), range(2, 5)


def new_step(preset="yolov5n", device=CPU, batch_size=5, dtype=torch.float32, compiled=False, **optimiser):
    torch.manual_seed(0)
    network, shape = Network(default_config(preset, "ab", 64)), RunShape(100, batch_size, 50, fine_tuning=False)
    settings = OptimiserSettings(**optimiser)
    loss, spec = resolve_loss(LossSettings(), settings.recipe, network.config), resolve_optimiser(settings, shape)
    return TrainingStep(network, loss, spec, 100, batch_size, device, dtype=dtype, compiled=compiled)


def batch_of(images=range(5), device=CPU, length=1):
    """Image i has 2i + 1 boxes, so that no two ranks have equal counts."""
    pixels, boxes = [], []
    for place, image in enumerate(images):
        rng = np.random.default_rng(image)
        pixels.append(rng.integers(0, 256, (64, 64, 3), np.uint8))
        for x, y in rng.uniform(0, 30, (2 * image + 1, 2)):
            boxes.append([place, rng.integers(2), x, y, x + rng.uniform(4, 34), y + rng.uniform(4, 34)])
    return to_device(Batch(np.stack(pixels), np.float32(boxes)), device, length)


def gradients_without_batch_norm(images):
    found = []
    for recipe in ("muon", "sgd"):
        step = new_step(recipe=recipe)
        step.network.eval()
        step.backward(*batch_of(images))
        found.append(step.optimiser.gradient)
    return found


def statistics_after_a_step(images):
    """The running statistics of the network, and of its EMA."""
    step = new_step(freeze=2)
    step(batch_of(images), 0)
    return torch.stack(
        [
            torch.cat([each for name, each in network.named_buffers() if "running" in name])
            for network in (step.network, step.ema)
        ]
    )


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    ranks = [subprocess.Popen([sys.executable, __file__, str(rank), folder]) for rank in range(2)]
    assert [rank.wait(120) for rank in ranks] == [0, 0]
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


def test_two_workers_compute_one_workers_gradient(two_ranks):
    alone = gradients_without_batch_norm(range(5))
    for found in two_ranks:
        for together, expected in zip(found["gradients"], alone, strict=True):
            assert (together - expected).norm() < 1e-4 * expected.norm()


def test_two_workers_both_keep_the_mean_of_their_statistics(two_ranks):
    first, second = (statistics_after_a_step(images) for images in SHARES)
    assert (first - second).abs().max() > 0.01
    assert torch.equal(two_ranks[0]["statistics"], two_ranks[1]["statistics"])
    torch.testing.assert_close(two_ranks[0]["statistics"], (first + second) / 2, rtol=0, atol=1e-4)


@pytest.mark.parametrize("preset", ["yolov4", "yolov4-tiny", "yolov5s-focus", "yolov5n"])
def test_the_loss_is_finite_and_reaches_every_parameter(preset):
    step = new_step(preset)
    assert step.backward(*batch_of()).isfinite().all()
    assert all(gradient.abs().sum() > 0 for gradient in step.optimiser.gradient_views)
    assert step.loss.variant == PRESETS[preset].loss.box


@pytest.mark.parametrize("recipe", ["muon", "sgd"])
def test_a_step_reads_nothing_back_from_the_device(recipe):
    meta = torch.device("meta")
    losses = new_step(device=meta, recipe=recipe)(batch_of(device=meta, length=64), 99)
    assert (losses.device, losses.shape) == (meta, (3,))


def test_the_step_compiles_whole_and_once_for_each_length_of_the_box_list(monkeypatch):
    graphs, compile_ = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda *arguments, **options: compile_(*arguments, **options, backend=backend)
    )
    step, counts = new_step(compiled=True, batch_size=2), []
    for images, length in [((0, 1), 64), ((2, 3), 64), ((0, 4), 256), ((1, 2), 64)]:
        step(batch_of(images, length=length), 0)
        counts.append(len(graphs))
    assert counts == [4, 4, 6, 6]  # Input, network, assignment and loss; then only the last two again.


def test_no_box_is_dropped_to_fit():
    assert [padded_length(count) for count in (0, 1024, 1025, 70_000)] == [1024, 1024, 4096, 262_144]


def test_frozen_layers_keep_their_weights_and_statistics():
    step = new_step(freeze=3)
    before = copy.deepcopy(step.network)
    step(batch_of(), 20)
    same = [
        all(map(torch.equal, old.state_dict().values(), new.state_dict().values()))
        for old, new in zip(before.layers[:5], step.network.layers[:5], strict=True)
    ]
    assert same == [True, True, True, False, False]
    with pytest.raises(InputError, match=r"optimiser\.freeze is 99"):
        new_step(freeze=99)


def test_the_ema_follows_weights_and_statistics():
    step = new_step()
    before = copy.deepcopy(step.ema).state_dict()
    step(batch_of(), 50)  # Over the last 3 of 100 steps.
    for name in ("layers.0.conv.weight", "layers.0.norm.running_mean"):
        expected = before[name] * 2 / 3 + step.network.state_dict()[name] / 3
        torch.testing.assert_close(step.ema.state_dict()[name], expected)


@pytest.mark.parametrize("recipe", ["muon", "sgd"])
@pytest.mark.parametrize("earlier_updates", [0, 2])
def test_a_float16_overflow_changes_nothing_but_the_scale(recipe, earlier_updates):
    step, rates = new_step(dtype=torch.float16, recipe=recipe), torch.tensor([0.1, 0.1, 0.9, 0.5])

    def everything():
        return [*step.network.parameters(), *step.ema.parameters(), *step.optimiser.state.values()]

    for _ in range(earlier_updates):
        step.optimiser.gradient.normal_()
        step._apply_update(rates)
    before, scale = copy.deepcopy(everything()), step.loss_scale.item()
    step.optimiser.gradient.normal_()[0] = float("inf")
    step._apply_update(rates)
    assert step.loss_scale == scale / 2
    assert all(map(torch.equal, before, everything()))


@pytest.mark.parametrize(("batch_size", "decay"), [(16, 5e-4), (48, 3.75e-4), (64, 5e-4), (256, 2e-3)])
def test_sgd_scales_its_weight_decay_with_the_images_in_an_update(batch_size, decay):
    step = new_step(recipe="sgd", batch_size=batch_size)
    before = step.network.heads[0].weight.clone()
    step._apply_update(torch.tensor([100.0, 100, 0, 1]))
    torch.testing.assert_close(step.network.heads[0].weight, before * (1 - 100 * decay))


@pytest.mark.parametrize(
    ("boxes", "start_ap", "rate"),
    [(100, 0.3, 6e-4), (5000, 0.3, 6e-3), (None, 0.3, 6e-3), (100, 0.0, 6e-3)],
)
def test_only_a_few_boxes_of_familiar_classes_lower_the_rate(boxes, start_ap, rate):
    shape = RunShape(100, 16, 100, fine_tuning=True, start_ap=start_ap, boxes_per_known_class=boxes)
    assert resolve_optimiser(OptimiserSettings(), shape).rate == pytest.approx(rate)


def test_sgd_accumulates_to_a_batch_of_64():
    step, moved = new_step(recipe="sgd", batch_size=32), []
    for number in range(4):
        before = step.network.heads[0].bias.clone()
        step(batch_of(), number)
        moved.append(not torch.equal(before, step.network.heads[0].bias))
    assert moved == [False, True, False, True]


@pytest.mark.parametrize("recipe", ["sgd", "muon"])
def test_updates_equal_torchs_own_optimisers(recipe):
    network = Network(default_config("yolov5n", "ab", 64))
    twin, ours = copy.deepcopy(network), Optimiser(network, recipe, 5e-4, torch.float32)
    kernels, others = ([each for each in twin.parameters() if (each.ndim == 4) == wanted] for wanted in (True, False))
    if recipe == "sgd":
        theirs = torch.optim.SGD(
            [{"params": kernels, "weight_decay": 5e-4}, {"params": others}], 0.01, 0.9, nesterov=True
        )
    else:
        theirs = torch.optim.Adam(others, 0.01, (0.9, 0.99))
    lengths = [each.norm().item() for each in network.layers.parameters() if each.ndim == 4]
    for _ in range(3):
        for mine, its in zip(network.parameters(), twin.parameters(), strict=True):
            mine.grad = torch.randn_like(mine)
            its.grad = mine.grad.clone()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 10)
        theirs.step()
        ours.collect_gradient()
        ours.update(*torch.tensor([0.01, 0.01, 0.9]))
    for mine, its in zip(network.parameters(), twin.parameters(), strict=True):
        if recipe == "sgd" or mine.ndim != 4:
            torch.testing.assert_close(mine, its, atol=1e-5, rtol=1e-4)
    if recipe == "muon":
        after = [each.norm().item() for each in network.layers.parameters() if each.ndim == 4]
        assert after == pytest.approx(lengths, rel=1e-4)


@pytest.mark.parametrize("shape", [(2, 16, 48), (2, 48, 16)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    torch.manual_seed(0)
    matrices = torch.randn(shape) * torch.logspace(-1, 0, shape[2])
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    inner = left.mT @ orthogonalise(matrices, torch.float32) @ right.mT
    assert (inner - torch.eye(16)).abs().max() < 0.13


@pytest.mark.parametrize("shape", [(16, 16), (32, 288), (128, 64)])
def test_rounding_does_not_blow_up_a_gradient_with_one_direction(shape):
    torch.manual_seed(0)
    noise = torch.randn(100, *shape) * torch.logspace(-5, 0, 100).view(-1, 1, 1)
    matrices = torch.randn(100, shape[0], 1) * torch.randn(100, 1, shape[1]) + noise
    largest = torch.linalg.matrix_norm(orthogonalise(matrices, torch.bfloat16), 2)
    assert (largest - 1).abs().max() < 0.15


@pytest.mark.parametrize("steps", [1, 10, 300, 300_000])
def test_schedules_scale_with_the_run(steps):
    schedule = resolve_optimiser(OptimiserSettings(rate=1), RunShape(steps, 16, 1000, fine_tuning=False))
    rates = [schedule.at(step, steps).kernels for step in (0, steps // 10, steps * 55 // 100, steps - 1)]
    assert all(0 < rate <= 1 for rate in rates)
    if steps >= 300:
        assert rates == pytest.approx([0, 1, 0.5, 0], abs=0.04)


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), sys.argv[2]
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    gradients, statistics = gradients_without_batch_norm(SHARES[rank]), statistics_after_a_step(SHARES[rank])
    torch.save({"gradients": gradients, "statistics": statistics}, f"{folder}/{rank}.pt")
    dist.destroy_process_group()
