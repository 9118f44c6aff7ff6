"""The protocol's limits, as in Limits.java, and the checks of plain arguments."""

import math
import numbers
import operator
from datetime import timedelta
from typing import Any

from torchstore._errors import InvalidInput, quoted

KEY_BYTES = 1024
METADATA_BYTES = 64 << 10
PIECE_BYTES = 1 << 50
TTL_SECONDS = 100 * 365 * 24 * 3600
WRITERS = 65_536
RANK_BOXES = 450_000
CHUNK_BYTES = 2 << 20
LEAST_DELTA_BYTES, DELTA_BYTES = 1 << 20, 4 << 20
TRANSFER_BYTES = 64 << 20
INLINE_BYTES = 16 << 10
QUEUE_ITEMS = 100_000
BATCH_BYTES = 1 << 28
LEASE_SECONDS = 30.0
INT64_MAX = (1 << 63) - 1

Seconds = float | timedelta


def text(what: str, value: object, limit_bytes: int = KEY_BYTES) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{what} must be a string, not {type(value).__name__}")
    try:
        size = len(value.encode())
    except UnicodeEncodeError as error:
        raise InvalidInput(f"{what} is not valid Unicode: {error.reason}") from None
    if size > limit_bytes:
        raise InvalidInput(f"{what} has {size} bytes, and the limit is {limit_bytes}")
    return value


def integer(what: str, value: Any, least: int = 0, most: int = INT64_MAX) -> int:
    """Takes NumPy's integers and one-element tensors too."""
    try:
        number = operator.index(value)
    except TypeError:
        raise InvalidInput(f"{what} must be an integer, not {quoted(value)}") from None
    if not least <= number <= most:
        raise InvalidInput(f"{what} must be from {least} to {most}, not {number}")
    return number


def step(value: object) -> int:
    return integer("step", value, -INT64_MAX)


def seconds(what: str, value: object) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if not isinstance(value, numbers.Real) or math.isnan(value) or float(value) < 0:
        raise InvalidInput(f"{what} must be a number of seconds, not {quoted(value)}")
    return float(value)
