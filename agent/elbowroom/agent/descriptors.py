"""The budget of file descriptors. A large machine wants more than the usual limit of 1,024."""

import resource
from dataclasses import dataclass

RESERVE = 128  # for gRPC, the spool, the health probe and the machine's own files
_ENOUGH = 2**20


@dataclass(slots=True)
class Budget:
    limit: int
    used: int = RESERVE

    @classmethod
    def of_process(cls) -> "Budget":
        """Raises this process's soft limit to its hard one."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _ENOUGH if hard == resource.RLIM_INFINITY else max(soft, min(hard, _ENOUGH))
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        except (OSError, ValueError):
            return cls(soft)
        return cls(wanted)

    @property
    def free(self) -> int:
        return max(self.limit - self.used, 0)

    def take(self, count: int) -> bool:
        if count > self.free:
            return False
        self.used += count
        return True

    def give_back(self, count: int) -> None:
        self.used -= count
