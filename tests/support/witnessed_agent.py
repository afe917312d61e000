"""`python -m tests.support.witnessed_agent FILE agent ...`: the agent, noting in FILE each sample that it spools.

A note is written before and after, since a kill may fall in between. The agent's behaviour is not changed.
"""

import sys

from elbowroom.agent.delivery.spool import Spool
from elbowroom.cli.main import main
from elbowroom.v1.reading_pb2 import Sample


def witnessed(append, notes):
    def noting(spool, sample, *rest):
        time_us = Sample.FromString(sample).time.ToMicroseconds()
        notes.write(b"taken %d\n" % time_us)
        record = append(spool, sample, *rest)
        notes.write(b"spooled %d\n" % time_us)
        return record

    return noting


if __name__ == "__main__":
    with open(sys.argv.pop(1), "ab", buffering=0) as file:
        Spool.append = witnessed(Spool.append, file)
        main()
