import pytest

from rayolo.config.gate import GateSettings
from rayolo.registry.rules import decide
from rayolo.registry.verdicts import ClassComparison, Comparison


def comparison(gain, *classes):
    rows = tuple(ClassComparison(f"class {number}", *row) for number, row in enumerate(classes))
    return Comparison("snapshot", 50, 0.5, 0.5 + gain, (gain - 0.1, gain + 0.1), rows)


LEARNED, NOT_LEARNED = (30, None, 0.3), (30, None, 0.01)


@pytest.mark.parametrize(
    ("current", "earlier", "promoted"),
    [
        (comparison(0.006), None, True),
        (comparison(0.004), None, False),
        (comparison(-0.009, LEARNED), None, True),
        (comparison(-0.011, LEARNED), None, False),
        (comparison(0.004, NOT_LEARNED), None, False),
        (comparison(0.1, (20, 0.5, 0.46)), None, True),
        (comparison(0.1, (20, 0.5, 0.44)), None, False),
        (comparison(0.1, (19, 0.5, 0.0)), None, True),
        (comparison(0.1), comparison(-0.009), True),
        (comparison(0.1), comparison(-0.011), False),
        (comparison(0.1), comparison(0.1, (20, 0.5, 0.44)), False),
    ],
)
def test_each_default_limit_from_both_sides(current, earlier, promoted):
    assert decide(current, earlier, [], GateSettings())[0] is promoted
