import pytest
import torch

from rayolo.demo import draw_shapes
from rayolo.ingest.api import ingest
from rayolo.train.ranks import Ranks
from rayolo.train.validator import Validator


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
