"""The systemd unit under a real systemd."""

import json
import sys

import pytest

from tests.node.debian import run
from tests.node.hypervisor import SYSTEMD
from tests.node.node import assert_confined
from tests.support.hosts import CHANNEL_BYTES_PER_SECOND
from tests.support.tools import ROOT, missing


def test_the_unit_counts_and_reports_within_its_restrictions(tmp_path, machine_is_left_as_it_was):
    if not SYSTEMD.exists():
        missing("systemd is missing: .ci/run lists the Debian packages")
    command = [ROOT / "tests/node/sandbox", tmp_path, sys.executable, "-m", "tests.node.hypervisor"]
    seen = json.loads(run(*command, cwd=ROOT))
    assert_confined(seen["status"])
    assert seen["system"]["no_node"]
    assert seen["system"]["reading"]["memory_read_bytes_per_second"] == pytest.approx(CHANNEL_BYTES_PER_SECOND, rel=0.5)
