import pytest

from rayolo.train.meter import STAGES, time_report
from rayolo.train.state import Progress


@pytest.mark.parametrize(
    ("waited", "shares", "ending"),
    [
        (5, [0.05] * 3, "saving 0%."),
        (50, [0.3] * 3, "in the cluster's region."),
        (50, [0, 0.9, 0], "as when storage or a node is away."),
    ],
)
def test_only_a_steady_wait_is_blamed_on_the_data(waited, shares, ending):
    seconds = dict.fromkeys(STAGES, 0) | {"data": waited, "compute": 100}
    progress = Progress(8, 100, seconds=seconds, history=[{"data_wait_share": share} for share in shares])
    assert time_report(progress).endswith(ending)
