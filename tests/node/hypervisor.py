"""Runs inside the sandbox: the shipped unit under a real systemd, beside a backend. Prints what came of it as JSON."""

import json
import re
import shutil
import sys
from pathlib import Path

from tests.deploy.chart import MANUAL
from tests.node.cluster import require_sandbox
from tests.node.debian import run
from tests.support.backend import Backend
from tests.support.certificates import Authority
from tests.support.hosts import Host
from tests.support.processes import Processes, wait_for
from tests.support.tools import ROOT

SYSTEMD = Path("/lib/systemd/systemd")
_UNIT = "elbowroom-agent.service"
_CONFIG = Path("/etc/elbowroom")


def install(backend_address):
    for name in ("etc", "opt", "tmp"):  # writable, and only in here
        upper, work = Path("/run", name), Path("/run", f"{name}-work")
        upper.mkdir()
        work.mkdir()
        run("mount", "-t", "overlay", "-o", f"lowerdir=/{name},upperdir={upper},workdir={work}", "overlay", f"/{name}")
    Path("/opt/elbowroom").symlink_to(sys.prefix)
    _CONFIG.mkdir()
    (_CONFIG / "token").write_text("a-token-for-hypervisors")
    variables = re.search(r"agent\.env <<END\n(.*?\n)END", MANUAL.read_text(), re.DOTALL)[1]
    host = Host("/var/lib/host").add_memory_channels()
    variables += f"ELBOWROOM_BACKEND={backend_address}\nELBOWROOM_SERVER_NAME=localhost\nELBOWROOM_ROOT={host.root}\n"
    (_CONFIG / "agent.env").write_text(variables)

    units = Path("/run/units")
    (units / f"{_UNIT}.d").mkdir(parents=True)
    shutil.copy(ROOT / "deploy/systemd" / _UNIT, units)
    # This checkout and its Python may be in a home folder or in /tmp, which an installed agent is not.
    changes = "[Unit]\nDefaultDependencies=no\n[Service]\nProtectHome=read-only\nPrivateTmp=no\n"
    (units / f"{_UNIT}.d/test.conf").write_text(f"{changes}StandardOutput=append:/run/agent.log\n")
    return units


def main():
    require_sandbox()
    with Processes("/run") as spawn:
        tls = ["--grpc-tls-cert", _CONFIG / "server.crt", "--grpc-tls-key", _CONFIG / "server.key"]
        backend = Backend(spawn, *tls, "--agent-token-file", _CONFIG / "token")
        units = install(backend.address)
        Authority(_CONFIG).issue()
        backend.start()

        Path("/run/systemd/system").mkdir(parents=True)  # a user manager starts only where it sees this
        Path("/run/agent.log").touch()
        variables = {"SYSTEMD_UNIT_PATH": units, "XDG_CONFIG_HOME": "/var/lib", "XDG_STATE_HOME": "/var/lib"}
        systemd = spawn("systemd", [SYSTEMD, "--user", f"--unit={_UNIT}"], env=variables)

        def reported():
            systemd.assert_running()
            return backend.json("nodes", "--ca-file", _CONFIG / "ca.crt")

        try:
            (system,) = wait_for(reported, "the agent to report")
        finally:
            print(systemd.log, Path("/run/agent.log").read_text(), file=sys.stderr)
        (agent,) = Path(f"/proc/{systemd.pid}/task/{systemd.pid}/children").read_text().split()
        print(json.dumps({"system": system, "status": Path(f"/proc/{agent}/status").read_text()}))


if __name__ == "__main__":
    main()
