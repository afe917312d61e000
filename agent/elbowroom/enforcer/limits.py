"""Keeps each borrower's memory limit at what it should be, and puts every change on record."""

import logging
import mmap
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from elbowroom.agent.pods.tree import PodTree, UnknownTreeError
from elbowroom.enforcer.cgroups import UNLIMITED, BorrowerCgroup
from elbowroom.enforcer.state import Action, Limit, State

log = logging.getLogger(__name__)

_RETRY_SECONDS = 10.0
_MOST_UNSENT = 1000


def size(count: int) -> str:
    return "no limit" if count >= UNLIMITED else f"{count / 2**20:,.0f} MiB"


class Limits:
    """`recorded` is called after each action."""

    def __init__(self, root: Path, state: State, dry_run: bool, recorded: Callable[[], None] = lambda: None) -> None:
        self.state, self.dry_run, self.tree = state, dry_run, PodTree(root)
        self.cgroups: dict[str, BorrowerCgroup] = {}  # of the borrowers that have one, by UID
        self._recorded = recorded
        self._retry_at: dict[str, float] = {}  # of the pods whose last write failed
        self._complaint: str | None = None

    def missing(self) -> set[str]:
        return {*self.state.borrowers, *self.state.limits} - self.cgroups.keys()

    def find_cgroups(self) -> None:
        try:
            pods = self.tree.pods()
            if self.tree.layout.memory is None:
                raise UnknownTreeError("there is no memory cgroup", "boot the node with cgroup_enable=memory")
        except UnknownTreeError as error:
            if error.cause != self._complaint:
                log.warning("no borrower can be held, as %s; %s", error.cause, error.remedy)
            self._complaint = error.cause
            return
        for uid in self.missing():
            if uid in pods:
                self.cgroups[uid] = BorrowerCgroup(self.tree.layout, pods[uid].path, uid)
            elif self.state.limits.pop(uid, None):
                self.state.save()

    def keep(self) -> None:
        """Sets the limits of new borrowers, repairs the others', and releases the pods that borrow no more."""
        for uid, cgroup in list(self.cgroups.items()):
            current = cgroup.limit()
            if current is not None and uid in self.state.borrowers:
                self._hold(uid, current)
            elif current is None or self._release(uid, current):
                self.cgroups.pop(uid).close()
                self._retry_at.pop(uid, None)
                if self.state.limits.pop(uid, None):
                    self.state.save()

    def undo(self) -> None:
        """Puts back every limit that we changed. One that cannot be stays in the state."""
        borrowers, self.state.borrowers = self.state.borrowers, {}
        self._retry_at.clear()
        if self.missing():
            self.find_cgroups()
        self.keep()
        self.state.borrowers = borrowers
        self.state.save()

    def writable(self) -> Iterator[str]:
        return (uid for uid in self.cgroups if uid in self.state.borrowers and self._may_try(uid))

    def lower(self, uid: str, limit: int, use: int, reason: str, inputs: dict[str, int]) -> bool:
        record = self._record_of(uid, self.cgroups[uid].limit() or UNLIMITED)
        before = record.lowered_to, record.former_use
        record.lowered_to, record.former_use = _whole_pages(limit), max(use, record.former_use)
        is_lowered = self._write(uid, "reclaim", self._wanted(uid), reason, inputs)
        if not is_lowered:  # or it would be tried again when the shortage is over
            record.lowered_to, record.former_use = before
        return is_lowered

    def restore(self, uid: str, reason: str) -> None:
        record = self.state.limits[uid]
        record.lowered_to, record.former_use = UNLIMITED, 0
        self._write(uid, "restore", self._wanted(uid), reason)

    def _hold(self, uid: str, current: int) -> None:
        record, amount = self.state.limits.get(uid), self._amount(uid)
        if record is None:
            if current == amount < UNLIMITED and self.cgroups[uid].is_best_effort:
                # The kubelet sets no limit in this class, so it is from an enforcer that lost its state.
                self._record_of(uid, UNLIMITED).written = current
                self.state.save()
            if amount >= current:
                return
            record = self._record_of(uid, current)
        elif self.dry_run:
            current = record.written
        was_reset = self._note_reset(uid, record, current)
        if current != self._wanted(uid) and self._may_try(uid):
            reason = f"something else had set it to {size(current)}" if was_reset else "that is what it borrowed"
            self._write(uid, "repair" if was_reset else "limit", self._wanted(uid), reason)

    def _release(self, uid: str, current: int) -> bool:
        record = self.state.limits.get(uid)
        if record is None or not (self.dry_run or current in (record.written, record.lowered_to)):
            return True
        if record.written == record.original and current != record.lowered_to:
            return True
        return self._may_try(uid) and self._write(uid, "release", record.original, "the enforcer holds it no longer")

    def _note_reset(self, uid: str, record: Limit, current: int) -> bool:
        """A limit that someone else has written, as the kubelet does in a resize, is the one to go back to."""
        ours = {record.lowered_to, self._amount(uid)} - {UNLIMITED}  # also if we were killed before we noted it
        was_reset = current != record.written and current not in ours
        if was_reset:
            record.original = current
        record.written = current
        return was_reset

    def _amount(self, uid: str) -> int:
        return _whole_pages(self.state.borrowers[uid].memory_bytes or UNLIMITED)

    def _wanted(self, uid: str) -> int:
        record = self.state.limits[uid]
        return min(self._amount(uid), record.original, record.lowered_to)

    def _record_of(self, uid: str, current: int) -> Limit:
        return self.state.limits.setdefault(uid, Limit(self.state.borrowers[uid].pod, current, current))

    def _may_try(self, uid: str) -> bool:
        return uid not in self._retry_at or time.monotonic() >= self._retry_at[uid]

    def _write(self, uid: str, action: str, limit: int, reason: str, inputs: dict[str, int] | None = None) -> bool:
        record, cgroup = self.state.limits[uid], self.cgroups[uid]
        inputs = (inputs or {}) | {"use": cgroup.use().working_set} | ({"limit": limit} if limit < UNLIMITED else {})
        reason, outcome = f"memory from {size(record.written)} to {size(limit)}: {reason}", "dry-run"
        try:
            if not self.dry_run:
                self.state.save()  # first, so that whatever is written can be undone
                cgroup.set_limit(limit)
                outcome = "done"
        except OSError as error:
            if uid not in self._retry_at and cgroup.limit() is not None:
                self._note(Action(time.time(), action, "failed", record.pod, f"{error.strerror}; {reason}", inputs))
            self._retry_at[uid] = time.monotonic() + _RETRY_SECONDS
            return False
        record.written = limit
        self._retry_at.pop(uid, None)
        self._note(Action(time.time(), action, outcome, record.pod, reason, inputs))
        return True

    def _note(self, action: Action) -> None:
        level = logging.WARNING if action.outcome == "failed" else logging.INFO
        log.log(level, "%s %s (%s): %s", action.action, action.pod, action.outcome, action.reason)
        self.state.unsent = [*self.state.unsent[1 - _MOST_UNSENT :], action]
        self.state.save()
        self._recorded()


def _whole_pages(count: int) -> int:
    """The kernel keeps a limit in pages, and would read back less than we wrote."""
    return min(-(-count // mmap.PAGESIZE) * mmap.PAGESIZE, UNLIMITED)
