"""Whether the agent could keep its spool in a folder, and what to set if not."""

import errno
import os
from pathlib import Path

from elbowroom.agent.host.files import read_text
from elbowroom.agent.pmu.diagnosis import Diagnosis

_SELINUX_REMEDY = "set the chart's agent.seLinuxOptions.type=spc_t, or label the node's folder container_file_t"


def selinux_warning(root: Path) -> Diagnosis | None:
    """For a look from the host, where the pod's own rights cannot be tried."""
    if read_text(root / "sys/fs/selinux/enforce") != "1":
        return None
    return Diagnosis(
        "SELinux is enforcing, which keeps a confined pod from writing its spool on the node", _SELINUX_REMEDY
    )


def spool_problem(folder: Path, label: str | None = None) -> Diagnosis | None:
    """`label` is the process's security context, if not this one's. It tries a write, and leaves nothing."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.exists(each))
    probe = nearest / f".elbowroom-{os.urandom(8).hex()}"
    try:
        os.close(os.open(probe, os.O_CREAT | os.O_WRONLY | os.O_EXCL, 0o600))
        os.unlink(probe)
    except OSError as error:
        cause = f"{folder} cannot be written ({error.strerror}), so an outage keeps only 1 MiB of samples, in memory"
        label = read_text(Path("/proc/self/attr/current")) or "" if label is None else label
        if error.errno == errno.EACCES and ":container_t:" in label:
            return Diagnosis(f"SELinux refuses: {cause}", _SELINUX_REMEDY)
        return Diagnosis(cause, "choose a folder that the agent may write with --state-dir (chart: agent.stateDir)")
    return None
