"""What /proc counts as the machine's, but ordinary pods cannot use; and what it counts as used, but they can."""

import re
from pathlib import Path

from elbowroom.agent.host.files import list_names, number_after, read_int
from elbowroom.agent.host.topology import CPU_FOLDER

# isolcpus, and from Linux 6.8 the isolated partitions of cgroup v2, which can change at any time.
ISOLATED_FILES = (f"{CPU_FOLDER}/isolated", "sys/fs/cgroup/cpuset.cpus.isolated")
ZFS_CACHE_FILE = "proc/spl/kstat/zfs/arcstats"


def parse_hugepages(meminfo: bytes | None) -> int:
    """The bytes in the pools of hugepages, in use or not. Before Linux 4.16 only the default size is listed."""
    kibibytes = number_after(meminfo, b"Hugetlb:")
    if kibibytes is None:
        kibibytes = (number_after(meminfo, b"HugePages_Total:") or 0) * (number_after(meminfo, b"Hugepagesize:") or 0)
    return kibibytes * 1024


def read_node_hugepages(node_folder: Path) -> int:
    """The same for one NUMA node, whose meminfo gives no sizes."""
    folder = node_folder / "hugepages"
    sizes = filter(None, (re.fullmatch("hugepages-([0-9]{1,9})kB", name) for name in list_names(folder)))
    return sum(int(size[1]) * 1024 * max(read_int(folder / size[0] / "nr_hugepages") or 0, 0) for size in sizes)


def parse_zfs_cache(arcstats: bytes | None, memory_bytes: int) -> int:
    """The bytes that ZFS's cache gives back on demand, which MemAvailable leaves out. A line is "size  4  1048576"."""
    if not arcstats:
        return 0

    def field(name: bytes) -> int | None:
        return number_after(arcstats.partition(b"\n" + name + b" ")[2][:80], b"4 ")

    size, least = field(b"size"), field(b"c_min")
    # In a container with a /proc/meminfo of its own, such as LXC's, the cache is the host's and no part of its use.
    if size is None or least is None or (field(b"memory_all_bytes") or 0) > 1.01 * memory_bytes:
        return 0
    return max(size - least, 0)
