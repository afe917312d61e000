"""How long each turn of an event loop keeps everything else waiting."""

import contextlib
import time


@contextlib.contextmanager
def timed_turns(loop):
    """A list that gains the CPU time of each turn, in ms. A turn that is under way is left out."""
    turns, run_once = [], loop._run_once  # asyncio has no public hook for a turn

    def turn():
        began = time.thread_time()
        run_once()
        turns.append(1000 * (time.thread_time() - began))

    loop._run_once = turn
    try:
        yield turns
    finally:
        del loop._run_once
