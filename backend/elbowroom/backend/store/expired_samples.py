"""The keys of expired samples, at about three bytes each, so that a very late resend is still known as one."""

import contextlib
from collections.abc import Sequence
from itertools import accumulate, pairwise

import msgspec
from sqlalchemy import Connection, bindparam, insert, select

from elbowroom.backend.store.schema import expired_samples

_INSERT = insert(expired_samples)
_OVERLAPPING = select(expired_samples.c.times).where(
    expired_samples.c.system_id == bindparam("system_id"),
    expired_samples.c.last_time >= bindparam("first"),
    expired_samples.c.first_time <= bindparam("last"),
)


def add(connection: Connection, system_id: int, times: Sequence[int], observed_at: float) -> list[int]:
    """Records the keys, and gives those that had not expired before."""
    unseen = set(times)
    for encoded in connection.scalars(_OVERLAPPING, {"system_id": system_id, "first": min(times), "last": max(times)}):
        # A damaged record lets a very late resend count twice. It must not stop the system's samples from expiring.
        with contextlib.suppress(msgspec.DecodeError, TypeError):
            unseen.difference_update(accumulate(accumulate(msgspec.msgpack.decode(encoded, type=list[int]))))
    new = sorted(unseen)
    if new:
        # Samples come at a steady pace, so the differences of their differences are small numbers.
        encoded = msgspec.msgpack.encode(_differences(_differences(new)))
        row = {"first_time": new[0], "last_time": new[-1], "observed_at": observed_at, "times": encoded}
        connection.execute(_INSERT, {"system_id": system_id, **row})
    return new


def _differences(numbers: list[int]) -> list[int]:
    return [after - before for before, after in pairwise([0, *numbers])]
