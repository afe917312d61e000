"""plugin/Dockerfile, built by buildah. No registry is asked: this machine's Go and its caches stand in for golang."""

import json
import os
import shutil
from pathlib import Path

from tests.node.debian import PROGRAMS, run, with_programs
from tests.node.images import Builder, _copy_program
from tests.plugin.scheduler import BINARY
from tests.support.tools import ROOT, missing, tool


class SchedulerBuilder(Builder):
    def version(self):
        """What the image's scheduler calls itself, when the image's user runs it."""
        run("go", "-C", ROOT / "plugin", "mod", "download")
        folders = json.loads(run("go", "env", "-json", "GOROOT", "GOCACHE", "GOMODCACHE"))
        self._build_golang(folders)
        volumes = [f"--volume={folder}:{folder}" for folder in folders.values()]
        self._build("localhost/plugin:test", "--build-arg=BUILDER=localhost/golang:test", *volumes, ROOT / "plugin")
        container = self._buildah("from", "--pull-never", "--signature-policy", self.policy, "localhost/plugin:test")
        try:
            return self._buildah("run", "--isolation=chroot", container.strip(), "kube-scheduler", "--version")
        finally:
            self._buildah("rm", container.strip())
            self._buildah("rmi", "localhost/plugin:test", "localhost/golang:test")

    def _build_golang(self, folders):
        root = self.folder / "root"
        for folder in ("bin", "tmp", "etc/ssl/certs"):
            (root / folder).mkdir(parents=True)
        with_programs()
        shutil.copy(PROGRAMS / "bin/busybox", root / "bin/sh")
        shutil.copy("/etc/ssl/certs/ca-certificates.crt", root / "etc/ssl/certs")
        _copy_program(Path(tool("make")), root)
        variables = folders | {"GOPROXY": "off", "PATH": f"{folders['GOROOT']}/bin:/usr/local/bin:/bin"}
        self._from_files("localhost/golang:test", root, "\n".join(f"ENV {k}={v}" for k, v in variables.items()))


def test_the_dockerfile_builds_the_scheduler_that_make_does(tmp_path):
    if os.geteuid():
        missing("building an image needs root")
    assert SchedulerBuilder(tmp_path).version() == run(BINARY, "--version")
