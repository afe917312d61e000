"""Whatever is wrong with the backend, pods are bound by the other plugins, and one line and a metric say so."""

import secrets
import socket
import time

from elbowroom.v1.endpoint import Endpoint
from tests.e2e.test_scheduler import LONG_FRESH, place, quiet_and_noisy
from tests.plugin.scheduler import Scheduler, patient, profile
from tests.support.backend import Backend
from tests.support.certificates import Authority, replace
from tests.support.forwarder import Forwarder
from tests.support.processes import wait_for
from tests.support.tools import released


def add_tenant(kube):
    """Left alone, the scheduler then avoids the node that we prefer."""
    kube.add_pod("tenant", node="quiet", requests={"cpu": 14, "memory": "56Gi"})


def port_of(backend):
    return int(backend.address.rpartition(":")[2])


def assert_fails_open(kube, scheduler, cause):
    wait_for(scheduler.complaints, "the plugin to notice")
    before = scheduler.metric("attempts_total", scores="none")
    assert place(kube, f"open-{secrets.token_hex(4)}", 5) == {"noisy": 5}
    assert scheduler.metric("attempts_total", scores="none") == before + 5
    assert scheduler.metric("backend_up") == 0
    (complaint,) = scheduler.complaints()
    assert cause in complaint


def assert_scores(kube, scheduler):
    wait_for(lambda: scheduler.metric("backend_up"), "the plugin to connect")
    assert place(kube, f"scored-{secrets.token_hex(4)}", 2) == {"quiet": 2}


def test_a_backend_that_is_absent_at_the_start_is_used_once_it_is_there(kube, start_backend):
    backend = start_backend(settings=LONG_FRESH)
    quiet_and_noisy(kube, backend)
    add_tenant(kube)
    backend.process.kill()
    scheduler = Scheduler(kube, patient(backend.address))  # five pods that waited would outlast the test
    assert_fails_open(kube, scheduler, "connection refused")
    backend.start()
    assert_scores(kube, scheduler)


def test_a_killed_backends_scores_are_dropped_and_another_replica_takes_over(kube, start_backend):
    first = start_backend(settings=LONG_FRESH)
    quiet_and_noisy(kube, first)
    add_tenant(kube)
    replicas = [first]
    with Forwarder(lambda: port_of(replicas[-1])) as service:
        scheduler = Scheduler.connected(kube, patient(f"127.0.0.1:{service.port}"))
        assert_scores(kube, scheduler)
        first.process.kill()
        assert_fails_open(kube, scheduler, "Unavailable")
        replicas.append(start_backend(settings=LONG_FRESH, database=first.database))
        assert_scores(kube, scheduler)


def test_a_hung_backend_is_not_waited_for_and_is_left_for_another_replica(kube, start_backend):
    first = start_backend(settings=LONG_FRESH)
    quiet_and_noisy(kube, first)
    add_tenant(kube)
    replicas = [first]
    with Forwarder(lambda: port_of(replicas[-1])) as service:
        scheduler = Scheduler.connected(kube, profile(f"127.0.0.1:{service.port}", timeout="5s"))
        assert_scores(kube, scheduler)
        second = start_backend(settings=LONG_FRESH, database=first.database)
        first.process.freeze()
        place(kube, "unseen", 1, requests={"cpu": "7m"})
        assert_fails_open(kube, scheduler, "too slow")  # of the class that had scores, which have expired by now
        replicas.append(second)
        assert_scores(kube, scheduler)


class Distant(Forwarder):
    """What the backend sends takes `delay` seconds to arrive."""

    delay = 0.0

    def get_request(self):
        connection, address = super().get_request()
        forwarder = self

        class Delayed(socket.socket):
            def sendall(self, data):
                time.sleep(forwarder.delay)
                super().sendall(data)

        return Delayed(fileno=connection.detach()), address


def test_a_backend_that_meets_each_deadline_but_is_slow_is_not_waited_for(kube, start_backend):
    backend = start_backend(settings=LONG_FRESH)
    quiet_and_noisy(kube, backend)
    add_tenant(kube)
    with Distant(lambda: port_of(backend)) as link:
        scheduler = Scheduler.connected(kube, profile(f"127.0.0.1:{link.port}", timeout="3s"))
        link.delay = 1.5
        wait_for(scheduler.complaints, "the plugin to notice")
        for index in range(5):
            assert place(kube, f"unseen-{index}", 1, requests={"cpu": f"{index + 1}m"}) == {"noisy": 1}
        assert (scheduler.metric("backend_up"), len(scheduler.complaints())) == (0, 1)
        assert "too slow" in scheduler.complaints()[0]
        link.delay = 0
        assert_scores(kube, scheduler)


def test_a_backend_of_the_last_release_is_named_as_too_old(kube, spawn, tmp_path):
    roots = ("agent", "backend", "proto")
    tree = released(tmp_path / "released", *roots)

    def spawn_released(name, command):
        return spawn(name, command, env={"PYTHONPATH": ":".join(str(tree / root) for root in roots)})

    spawn_released.folder = spawn.folder
    backend = Backend(spawn_released, settings=LONG_FRESH).start()
    quiet_and_noisy(kube, backend)
    backend.close()
    add_tenant(kube)
    assert_fails_open(kube, Scheduler(kube, patient(backend.address)), "older than this plugin")


def test_a_profile_that_the_backend_lacks_is_named_and_used_once_it_is_added(kube, start_backend):
    backend = start_backend(settings=LONG_FRESH)
    quiet_and_noisy(kube, backend)
    add_tenant(kube)
    scheduler = Scheduler(kube, patient(backend.address, profile="careful"))
    assert_fails_open(kube, scheduler, "there is no profile named 'careful'")
    backend.write_settings(LONG_FRESH | {"scoring": {"profiles": {"careful": {}}}})
    assert_scores(kube, scheduler)


def test_the_token_and_the_authority_are_read_again_when_they_rotate(kube, start_backend, tmp_path):
    authority = Authority(tmp_path)
    server, theirs, ours = authority.issue(), replace(tmp_path / "theirs", "old"), replace(tmp_path / "ours", "old")
    flags = ["--grpc-tls-cert", server.cert, "--grpc-tls-key", server.key, "--read-token-file", theirs]
    backend = start_backend(*flags, settings=LONG_FRESH)
    backend.close()
    backend.channel = Endpoint(backend.address, ca_file=authority.path).channel()
    quiet_and_noisy(kube, backend)
    add_tenant(kube)
    scheduler = Scheduler(kube, patient(backend.address, caFile=str(authority.path), tokenFile=str(ours)))
    assert_scores(kube, scheduler)

    replace(theirs, "new")
    assert_fails_open(kube, scheduler, "the token is not the read token")
    replace(ours, "new\nold\n")
    assert_scores(kube, scheduler)

    backend.process.kill()
    successor = Authority(tmp_path, "successor")
    successor.issue()
    backend.start()
    wait_for(lambda: "unknown authority" in scheduler.complaints()[-1], "the new certificate to be refused")
    replace(authority.path, successor.path.read_bytes())
    assert_scores(kube, scheduler)
