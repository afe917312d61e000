"""Whether a pod met a memory limit of its own, or of one of its containers (memory.events, memory.failcnt)."""

from elbowroom.agent.host.files import KernelFile, number_after
from elbowroom.agent.pods.tree import Layout, PodCgroup, subfolders


def limit_hits(layout: Layout, cgroup: PodCgroup) -> int:
    """A running total. A shortage of the whole node, or of what all pods may have together, adds nothing to it."""
    folder = f"{layout.memory}/{cgroup.path}"
    if layout.name == "v2":
        events = b"\n" + (KernelFile(f"{folder}/memory.events", keep=False).read() or b"")
        return sum(number_after(events, key) or 0 for key in (b"\nhigh ", b"\nmax "))
    try:
        folders = [folder, *(entry.path for entry in subfolders(folder))]
    except OSError:
        return 0
    return sum(number_after(KernelFile(f"{each}/memory.failcnt", keep=False).read(), b"") or 0 for each in folders)
