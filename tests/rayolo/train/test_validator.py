import pytest
import torch

from rayolo.config.job import ValidationSettings
from rayolo.demo import draw_shapes
from rayolo.ingest.api import ingest
from rayolo.train.ranks import Ranks
from rayolo.train.validator import Validator, validation_steps
from yolo_core.recipe import RunShape


def test_101_images_on_two_workers_are_each_scored_once(home, tmp_path, lively_network):
    split = ingest(draw_shapes(tmp_path / "shapes", train=1, val=101, size=(96, 64))).split("val")
    network, cpu = lively_network(image_size=64), torch.device("cpu")

    class OwnShare(Ranks):
        def gather(self, value):
            return [value]

    first, second = (Validator(split, OwnShare(rank, 2, cpu, 1)).detect(network) for rank in (0, 1))
    alone = Validator(split, Ranks(0, 1, cpu, 1)).detect(network)
    assert (len(first), len(second)) == (51, 50)
    assert len({each.scores.tobytes() for each in alone}) == 101
    for shared, expected in zip(first + second, alone, strict=True):
        assert shared.scores[:5] == pytest.approx(expected.scores[:5], abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "images", "expected"),
    [
        ({"every_epochs": 5}, 100, [50, 100, 150, 200]),
        ({}, 100, [100, 200]),  # 15 training images for each validated one.
        ({}, 100_000, [200]),
        ({"patience": 10}, 100_000, [50, 100, 150, 200]),
    ],
)
def test_validation_is_spread_evenly_and_ends_the_run(settings, images, expected):
    shape = RunShape(steps=200, batch_size=16, epoch_size=160, fine_tuning=False)
    assert sorted(validation_steps(ValidationSettings(**settings), shape, images)) == expected
