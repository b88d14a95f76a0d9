"""The arithmetic of `cpu_norm`, which Numba compiles to vector instructions.

Features come as (rows, lanes), where a row is a few whole pixels, so lane `n` holds channel `n % channels`. Threads
share out `parts` runs of rows. bfloat16 comes as uint16, since NumPy has no such type.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import njit, prange, types
from numba.extending import overload
from numpy import float32, uint16, uint32
from numpy.typing import NDArray

Features = NDArray[Any]
Floats = NDArray[float32]
Function = TypeVar("Function", bound=Callable[..., Any])

SILU, LEAKY, MISH = range(3)

# Full `fastmath` would let a diverged run's NaNs vanish, and would cancel the rounding in `_exp`.
_MATHS: dict[str, Any] = {"fastmath": {"contract", "arcp"}, "error_model": "numpy"}
_inlined: Callable[[Function], Function] = njit(forceinline=True, **_MATHS)
_threaded: Callable[[Function], Function] = njit(parallel=True, **_MATHS)
_entry: Callable[[Function], Function] = njit(nogil=True, cache=True, **_MATHS)

_ONE, _TWO, _LEAK = float32(1), float32(2), float32(0.1)
_LARGEST_EXPONENT, _LOG2_E = float32(40), float32(math.log2(math.e))
# Adding this leaves a float's nearest whole number, plus the bias of an exponent, in its lowest bits.
_ROUNDER = float32(1.5 * 2**23 + 127)
# The Taylor series of 2^x, highest power first. Within 1/2 of 0 it is as exact as float32.
_SERIES = tuple(float32(math.log(2) ** power / math.factorial(power)) for power in range(6, -1, -1))


def _widen(stored: Any) -> float32:
    """A feature as float32."""
    raise TypeError("only a kernel can call this")


def _narrow(value: float32, like: Features) -> Any:
    """`value` as `like` stores it."""
    raise TypeError("only a kernel can call this")


@overload(_widen, strict=False)
def _widen_by_type(stored: types.Type) -> Callable[..., Any]:
    if stored == types.float32:
        return lambda stored: stored
    return lambda stored: uint32(uint32(stored) << 16).view(float32)


@overload(_narrow, strict=False)
def _narrow_by_type(value: types.Type, like: types.Array) -> Callable[..., Any]:
    if like.dtype == types.float32:
        return lambda value, like: value
    return lambda value, like: uint16(uint32(float32(value).view(uint32) + 0x8000) >> 16)


@_inlined
def _exp(x: float32) -> float32:
    """`math.exp` is a call into the C library, which would keep its loop from using vectors."""
    power = min(max(x, -_LARGEST_EXPONENT), _LARGEST_EXPONENT) * _LOG2_E
    rounded = power + _ROUNDER
    fraction, result = power - (rounded - _ROUNDER), _SERIES[0]
    for coefficient in _SERIES[1:]:
        result = result * fraction + coefficient
    return result * uint32(float32(rounded).view(uint32) << 23).view(float32)


@_inlined
def _gate(x: float32, activation: int) -> tuple[float32, float32]:
    """Each activation is `x` times a gate. Returns the gate and its derivative."""
    if activation == LEAKY:
        return (_ONE if x > 0 else _LEAK), float32(0)
    if activation == SILU:
        gate = _ONE / (_ONE + _exp(-x))
        return gate, gate * (_ONE - gate)
    grown = _exp(x)
    gate = grown * (grown + _TWO) / (grown * (grown + _TWO) + _TWO)
    return gate, (_ONE - gate * gate) * grown / (_ONE + grown)


@_inlined
def _rows(x: Features, part: int, parts: int) -> range:
    return range(len(x) * int(part) // parts, len(x) * (int(part) + 1) // parts)


@_inlined
def _totals(sums: Floats, channel: int, channels: int) -> tuple[float, float]:
    first = second = 0.0
    for part in range(sums.shape[1]):
        for lane in range(channel, sums.shape[2], channels):
            first += sums[0, part, lane]
            second += sums[1, part, lane]
    return first, second


@_threaded
def _add_moments(x: Features, centre: Features, sums: Floats) -> None:
    for part in prange(sums.shape[1]):
        for row in _rows(x, part, sums.shape[1]):
            for lane in range(x.shape[1]):
                offset = _widen(x[row, lane]) - centre[lane]
                sums[0, part, lane] += offset
                sums[1, part, lane] += offset * offset


@_threaded
def _activate(x: Features, scale: Floats, shift: Floats, activation: int, parts: int, out: Features) -> None:
    for part in prange(parts):
        for row in _rows(x, part, parts):
            for lane in range(x.shape[1]):
                normal = _widen(x[row, lane]) * scale[lane] + shift[lane]
                out[row, lane] = _narrow(normal * _gate(normal, activation)[0], out)


@_entry
def forward(
    x: Features,
    norm: tuple[Floats, Floats, Floats, Floats],
    epsilon: float,
    momentum: float,
    activation: int,
    parts: int,
    out: Features,
) -> Floats:
    """Fill `out`, and move the running statistics. `norm` is the gain, the bias, and the running mean and variance.

    Returns what `backward` needs, by lane: the mean, the spread, and the scale and the shift that normalise.
    """
    gain, bias, running_mean, running_variance = norm
    channels, lanes, pixels = len(gain), x.shape[1], x.size // len(gain)
    saved, sums = np.empty((4, lanes), float32), np.zeros((2, parts, lanes), float32)
    mean, spread, scale, shift = saved[0], saved[1], saved[2], saved[3]
    for lane in range(lanes):  # Squares taken about one of the pixels lose little to rounding, whatever the mean.
        mean[lane] = _widen(x[len(x) // 3, lane % channels])
    _add_moments(x, mean, sums)
    for channel in range(channels):
        offset, square = _totals(sums, channel, channels)
        average, variance = mean[channel] + offset / pixels, max(square / pixels - (offset / pixels) ** 2, 0.0)
        running_mean[channel] += momentum * (average - running_mean[channel])
        running_variance[channel] += momentum * (variance * pixels / max(1, pixels - 1) - running_variance[channel])
        for lane in range(channel, lanes, channels):
            mean[lane], spread[lane] = average, math.sqrt(variance + epsilon)
            scale[lane] = gain[channel] / spread[lane]
            shift[lane] = bias[channel] - average * scale[lane]
    _activate(x, scale, shift, activation, parts, out)
    return saved


@_threaded
def _back_through_activation(
    x: Features, gradient: Features, saved: Floats, activation: int, sums: Floats, out: Features
) -> None:
    for part in prange(sums.shape[1]):
        for row in _rows(x, part, sums.shape[1]):
            for lane in range(x.shape[1]):
                raw = _widen(x[row, lane])
                normal = raw * saved[2, lane] + saved[3, lane]
                gate, change = _gate(normal, activation)
                slope = _widen(gradient[row, lane]) * (gate + normal * change)
                sums[0, part, lane] += slope
                sums[1, part, lane] += slope * (raw - saved[0, lane])
                out[row, lane] = _narrow(slope, out)


@_threaded
def _back_through_norm(x: Features, scale: Floats, by_x: Floats, shift: Floats, parts: int, out: Features) -> None:
    for part in prange(parts):
        for row in _rows(x, part, parts):
            for lane in range(x.shape[1]):
                slope = _widen(out[row, lane]) * scale[lane] + _widen(x[row, lane]) * by_x[lane] + shift[lane]
                out[row, lane] = _narrow(slope, out)


@_entry
def backward(
    x: Features, gradient: Features, saved: Floats, channels: int, activation: int, parts: int, out: Features
) -> tuple[Floats, Floats]:
    """Fill `out` with the gradient of `x`, and return those of the gain and the bias."""
    lanes, pixels = x.shape[1], x.size // channels
    mean, spread, scale = saved[0], saved[1], saved[2]
    sums = np.zeros((2, parts, lanes), float32)
    _back_through_activation(x, gradient, saved, activation, sums, out)
    of_gain, of_bias = np.empty(channels, float32), np.empty(channels, float32)
    by_x, shift = np.empty(lanes, float32), np.empty(lanes, float32)
    for channel in range(channels):
        slope, product = _totals(sums, channel, channels)
        of_gain[channel], of_bias[channel] = product / spread[channel], slope
        for lane in range(channel, lanes, channels):
            by_x[lane] = -scale[lane] * product / (spread[lane] * spread[lane] * pixels)
            shift[lane] = -scale[lane] * slope / pixels - by_x[lane] * mean[lane]
    _back_through_norm(x, scale, by_x, shift, parts, out)
    return of_gain, of_bias
