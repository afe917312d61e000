"""What the tests take from Debian, by this machine's own apt sources: container tools, a base image, and VMs."""

import re
import shutil
import ssl
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.tools import CACHE, missing, tool

SUITE = "bookworm"  # the Dockerfile's default
PROGRAMS = CACHE / "node" / "programs"
_PACKAGES = ["buildah", "busybox-static", "containerd", "containernetworking-plugins", "iptables", "runc"]


def run(*command, **options):
    """A command's output. A failure shows the end of what it printed."""
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command} exited {result.returncode}:\n{(result.stdout + result.stderr)[-6000:]}"
    return result.stdout


def with_programs():
    """Words that run a command with the container tools laid over /usr, for use in a private mount namespace.

    The tools are unpacked and not installed, so that no service starts on this machine.
    """
    if not PROGRAMS.exists():
        _unpack_programs()
    script = 'mount -t overlay -o "lowerdir=$0:/usr" overlay /usr && PATH=$PATH:/usr/sbin exec "$@"'
    return ["sh", "-c", script, PROGRAMS / "usr"]


def base_files():
    """A minimal Debian that finds packages where this machine does, as a company's own base image would."""
    base = CACHE / "node" / f"base-{SUITE}"
    if not base.exists():
        with made_aside(base) as draft:
            command = [tool("debootstrap"), "--variant=minbase", SUITE, draft, _mirror()]
            run("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", *command)
            for bulky in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"):  # as in "slim"
                shutil.rmtree(draft / bulky)
            (draft / "etc/dpkg/dpkg.cfg.d/unsafe-io").write_text("force-unsafe-io\n")
            _copy_pip_settings(draft)
    return base


@contextmanager
def downloaded(architecture, packages, kernel):
    """The archives of `packages` with all that they need, and that of the kernel which the package `kernel` stands for.

    apt gets lists of its own, so that this machine need not know the architecture.
    """
    with tempfile.TemporaryDirectory() as state:
        for name in ("lists/partial", "archives/partial"):
            Path(state, name).mkdir(parents=True)
        settings = {"APT::Architecture": architecture, "APT::Architectures": architecture, "APT::Sandbox::User": "root"}
        settings |= {"Dir::State": state, "Dir::State::status": "/dev/null", "Dir::Cache": state}
        options = [f"-o{key}={value}" for key, value in settings.items()]
        run(tool("apt-get"), *options, "update")
        run("apt-get", *options, "install", "--yes", "--download-only", "--no-install-recommends", *packages)
        image = re.search(r"Depends: (linux-image-\S+)", run("apt-cache", *options, "depends", kernel))[1]
        run("apt-get", *options, "download", image, cwd=state)
        yield list(Path(state, "archives").glob("*.deb")), next(Path(state).glob("*.deb"))


def _unpack_programs():
    with made_aside(PROGRAMS) as draft, tempfile.TemporaryDirectory() as archives:
        Path(archives, "partial").mkdir()
        download = ["install", "--yes", "--download-only", "--reinstall", "--no-install-recommends"]
        run(
            tool("apt-get"), *download, "-o", f"Dir::Cache::archives={archives}", "-o", "Debug::NoLocking=1", *_PACKAGES
        )
        for archive in Path(archives).glob("*.deb"):
            run("dpkg-deb", "--extract", archive, draft)
        for name in ("iptables", "iptables-save", "iptables-restore"):  # links that installing would make
            (draft / "usr/sbin" / name).symlink_to("xtables-nft-multi")


def _mirror():
    sources = run(tool("apt-get"), "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    return sources[0] if sources else missing("apt knows no Debian mirror: use a Debian host, and run 'apt-get update'")


def _copy_pip_settings(root):
    lines = run(sys.executable, "-m", "pip", "config", "list").splitlines()
    found = {key.rpartition(".")[2]: value.strip("'") for key, _, value in (line.partition("=") for line in lines)}
    settings = {key: found[key] for key in ("index-url", "trusted-host", "proxy") if key in found}
    if authorities := found.get("cert") or ssl.get_default_verify_paths().cafile:
        shutil.copy(authorities, root / "etc/pip-authorities.crt")
        settings["cert"] = "/etc/pip-authorities.crt"
    (root / "etc/pip.conf").write_text("[global]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items()))


@contextmanager
def made_aside(folder):
    """So that a fetch that is cut short is not taken for a finished one."""
    draft = folder.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    yield draft
    draft.rename(folder)
