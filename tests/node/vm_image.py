"""What a virtual machine boots: Debian's own kernel, and a root folder with Python and the agent's packages."""

import hashlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.node.debian import downloaded, made_aside, run
from tests.support.tools import CACHE, ROOT, tool

_WHEELS = ["click", "grpcio", "protobuf", "psutil", "rich"]
_MODULES = ["virtio_pci", "9pnet_virtio", "9p", "virtio_net", "virtio_blk"]
# The first process. It answers each line on the console, which is a command in base64, with its output and status.
_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
share() { mount -t 9p -o ro,cache=loose,msize=262144,trans=virtio $1 $2; }
share root /guest && share source /guest/source
for each in proc:proc sysfs:sys devtmpfs:dev tmpfs:run cgroup2:sys/fs/cgroup; do
  mount -t ${each%:*} none /guest/${each#*:}
done
ip link set lo up && ip link set eth0 up && ip address add 10.0.2.15/24 dev eth0
stty -echo -onlcr
export PATH=/usr/bin:/bin:/busybox HOME=/run PYTHONPATH=/source/agent:/source/backend:/source/proto:/wheels
echo "== 0"
while read -r line; do
  chroot /guest /busybox/sh -ec "$(echo $line | base64 -d)" </guest/dev/null >/output 2>&1
  status=$?
  cat /output && rm /output && printf '\\n== %d\\n' $status
done
"""


def image(architecture, machine):
    """A folder that holds `kernel`, `initrd` and `root`. Debian and Python each have a name for the architecture."""
    recipe = Path(__file__).read_bytes() + (ROOT / "constraints.txt").read_bytes()
    folder = CACHE / "vm" / f"{architecture}-{hashlib.sha256(recipe).hexdigest()[:12]}"
    if not folder.exists():
        for outdated in folder.parent.glob(f"{architecture}-*"):
            shutil.rmtree(outdated)
        with made_aside(folder) as draft:
            packages = ["busybox-static", "python3", "libstdc++6"]
            with downloaded(architecture, packages, f"linux-image-{architecture}") as (archives, kernel):
                _make_root(draft / "root", archives, machine)
                _make_boot_files(draft, kernel)
    return folder


def _make_root(root, archives, machine):
    for archive in archives:
        run("dpkg-deb", "--extract", archive, root)
    for name in ("proc", "sys", "dev", "run", "source", "busybox"):
        (root / name).mkdir(exist_ok=True)
    for name in run(tool("busybox"), "--list").split():
        (root / "busybox" / name).symlink_to(f"/{_busybox(root).relative_to(root)}")
    version = (root / "usr/bin/python3").readlink().name.removeprefix("python")
    platforms = [f"--platform=manylinux{glibc}_{machine}" for glibc in ("2014", "_2_28")]
    options = ["--only-binary=:all:", f"--python-version={version}", "--constraint", ROOT / "constraints.txt"]
    run(sys.executable, "-m", "pip", "install", "--target", root / "wheels", *platforms, *options, *_WHEELS)
    run(sys.executable, "-m", "compileall", "-q", root / f"usr/lib/python{version}")  # it is slow under emulation


def _make_boot_files(folder, archive):
    unpacked, files = folder / "unpacked", folder / "files"
    run("dpkg-deb", "--extract", archive, unpacked)
    next(unpacked.glob("boot/vmlinuz-*")).rename(folder / "kernel")
    for name in ("bin", "modules", "guest"):
        (files / name).mkdir(parents=True)
    for place, module in enumerate(_in_loading_order(unpacked)):
        shutil.copy(module, files / f"modules/{place:02}.ko")
    shutil.copy(_busybox(folder / "root"), files / "bin")
    (files / "init").write_text(_INIT)
    (files / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(files)) for path in sorted(files.rglob("*")))
    with open(folder / "initrd", "wb") as initrd:
        command = [tool("busybox"), "cpio", "-o", "-H", "newc"]
        subprocess.run(command, input=names.encode(), stdout=initrd, cwd=files, check=True)
    shutil.rmtree(unpacked)
    shutil.rmtree(files)


def _in_loading_order(unpacked):
    """Each module after those that it depends on. One that has no file is built in."""
    paths = {path.stem: path for path in unpacked.rglob("*.ko")}

    def with_dependencies(name):
        if name in paths:
            for needed in re.search(rb"\0depends=([^\0]*)", paths[name].read_bytes())[1].decode().split(","):
                yield from with_dependencies(needed)
            yield paths[name]

    return dict.fromkeys(path for name in _MODULES for path in with_dependencies(name))


def _busybox(root):
    return next(path for path in (root / "bin/busybox", root / "usr/bin/busybox") if path.exists())
