"""The system UUID, from the places where kubelet looks and in its order, so that the two agree."""

import os
from dataclasses import dataclass
from pathlib import Path

from elbowroom.agent.host.files import read_text
from elbowroom.v1.errors import ElbowroomError
from elbowroom.v1.identity import derive_uuid, normalize_uuid

_SOURCES = (
    ("dmi", "sys/class/dmi/id/product_uuid"),
    ("device-tree", "proc/device-tree/system-id"),
    ("device-tree", "sys/firmware/devicetree/base/system-id"),  # where that link leads, if /proc lacks it
    ("device-tree", "proc/device-tree/vm,uuid"),
    ("device-tree", "sys/firmware/devicetree/base/vm,uuid"),
    ("machine-id", "etc/machine-id"),
    ("machine-id", "var/lib/dbus/machine-id"),
)
# Constants that board makers ship. A UUID of one repeated digit is refused by rule.
_PLACEHOLDERS = frozenset(
    {
        "03000200-0400-0500-0006-000700080009",
        "00020003-0004-0005-0006-000700080009",
        "12345678-1234-5678-90ab-cddeefaabbcc",
        "01234567-8910-1112-1314-151617181920",
        "0123456789",
        "1234567890",
    }
)
_MOST_LINKS = 8


@dataclass(frozen=True, slots=True)
class Identity:
    system_uuid: str
    source: str
    passed_over: tuple[str, ...] = ()  # sources that exist and could not be used, each with the reason


def read_identity(root: Path, node_name: str, override: str | None = None) -> Identity:
    if override is not None:
        uuid = normalize_uuid(override)
        if uuid is None:
            raise ElbowroomError(f"--system-uuid {override!r} is not a UUID; give the node's nodeInfo.systemUUID")
        return Identity(uuid, "override")
    passed_over = []
    for source, relative in _SOURCES:
        path = _resolve(root, relative)
        if path is None or not os.path.exists(path):
            continue
        text = read_text(path)
        uuid = normalize_uuid(text or "")
        if text is None:
            passed_over.append(f"/{relative} cannot be read: run as root to report the UUID that kubelet does")
        elif uuid is None or _is_placeholder(uuid):
            passed_over.append(f"/{relative} holds {text[:40]!r}, which identifies no machine")
        elif source == "machine-id" and _belongs_to_image(root, path):
            passed_over.append(f"/{relative} is the container image's: mount the host's over it")
        else:
            return Identity(uuid, source, tuple(passed_over))
    return Identity(derive_uuid("node", node_name), "node-name", tuple(passed_over))


def _is_placeholder(uuid: str) -> bool:
    return uuid in _PLACEHOLDERS or len(set(uuid.removeprefix("ibm,").replace("-", ""))) == 1


def _resolve(root: Path, relative: str) -> Path | None:
    """The path with its links followed as the host would: an absolute one starts again at the root.

    Left to the kernel, /proc/device-tree or a linked machine-id would lead into the agent's own container.
    The root's own entries stand for mounts, and may lead anywhere.
    """
    done: list[str] = []
    ahead, links = relative.split("/"), 0
    while ahead:
        name = ahead.pop(0)
        if name == "..":
            del done[-1:]
        elif done and os.path.islink(path := root.joinpath(*done, name)):
            links += 1
            if links > _MOST_LINKS:
                return None
            target = os.readlink(path)
            done = [] if target.startswith("/") else done
            ahead = target.split("/") + ahead
        elif name not in ("", "."):
            done.append(name)
    return root.joinpath(*done)


def _belongs_to_image(root: Path, path: Path) -> bool:
    """Whether the root is this process's own container, and the file is part of it rather than mounted in."""
    if root != Path("/"):
        return False
    lines = (line.split() for line in (read_text(Path("/proc/self/mounts")) or "").splitlines())
    mounts = {words[1]: words[2] for words in lines if len(words) > 2}
    # The marker alone will not do: a VM that was built from an image keeps it.
    marked = os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv")
    in_container = "KUBERNETES_SERVICE_HOST" in os.environ or (marked and "overlay" in mounts.get("/", ""))
    return in_container and not any(str(each) in mounts for each in (path, *path.parents[:-1]))
