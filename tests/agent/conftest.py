import contextlib
import tarfile

import pytest

from elbowroom.agent.sampler import HostOptions, Sampler
from tests.support.hosts import Host
from tests.support.tools import data


@pytest.fixture
def host(tmp_path):
    """This machine's CPUs and /proc, with no PMU and no pods."""
    return Host(tmp_path / "host")


@pytest.fixture
def start_sampler():
    with contextlib.ExitStack() as stack:

        def start(host, budget=None, **options):
            return stack.enter_context(contextlib.closing(Sampler(HostOptions("node-a", host.root, **options), budget)))

        yield start


@pytest.fixture
def unpack(tmp_path):
    """The root of a captured machine, such as `unpack("machines", "power7-64cpu")`."""

    def unpack(kind, name):
        with tarfile.open(data(f"{kind}/{name}.tar.gz")) as archive:
            archive.extractall(tmp_path / name, filter="fully_trusted")
        return tmp_path / name

    return unpack
