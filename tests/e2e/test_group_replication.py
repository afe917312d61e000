"""Two backend replicas on a three-member MySQL group, behind a forwarder that stands where MySQL Router would."""

import contextlib

import pymysql
import pytest

from tests.support.backend import delivery
from tests.support.forwarder import Forwarder
from tests.support.mysql import replication_group, sql
from tests.support.processes import wait_for
from tests.support.senders import Senders, stored

pytestmark = pytest.mark.slow

ROLE = "SELECT member_role FROM performance_schema.replication_group_members WHERE member_id = @@server_uuid"


def primary_port(members):
    for member in members:
        with contextlib.suppress(pymysql.MySQLError):
            if member.admin(ROLE) == [("PRIMARY",)]:
                return member.port
    return None


@pytest.mark.timeout(480)
def test_no_acknowledged_sample_is_lost_with_the_primary_or_with_a_replica(start_backend):
    with replication_group() as members, Forwarder(lambda: primary_port(members)) as router:
        url = members[0].new_database().replace(f":{members[0].port}/", f":{router.port}/")
        one, two = start_backend(database=url), start_backend(database=url)
        names = [f"node-{n}" for n in range(40)]
        with Senders([one, two], names[:20]) as left, Senders([two, one], names[20:]) as right:
            for kill in (members[0].kill, one.process.kill):
                for senders in (left, right):
                    senders.wait_for_acknowledgements()
                kill()
            for senders in (left, right):
                senders.wait_for_acknowledgements()
                senders.finish()
        assert primary_port(members) in (members[1].port, members[2].port)
        sent = sorted(left.sent + right.sent)
        assert stored(url) == sent
        assert stored(url, "socket_samples") == sorted(sent * 2)

        # Rolling up and expiring must be statements that a group accepts, too.
        two.report("late", delivery(age=3 * 86400, backlog=True), delivery(age=3600, backlog=True))
        rolled = "SELECT sealed FROM samples_5m JOIN systems ON id = system_id WHERE name = 'late' ORDER BY time"
        wait_for(lambda: sql(url, rolled) == [(1,), (0,)], "the roll-ups")
        assert "Traceback" not in one.process.log + two.process.log
