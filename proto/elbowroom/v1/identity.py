"""System UUIDs: which are acceptable, and how one is derived where a machine has none of its own."""

import re
import uuid

from elbowroom.v1.limits import MAX_NAME_LENGTH

# uuid5(NAMESPACE_DNS, "elbowroom.io"), written out because hashing would load OpenSSL into every agent.
_NAMESPACE = uuid.UUID("5ad6d99b-0b41-5417-ae60-31a90a5d3ff8")
_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_MACHINE_ID = r"[0-9a-f]{32}"
# POWER machines are named by a serial in the device tree, such as "IBM,0321AB45C", which kubelet passes on as it is.
_SERIAL = r"(ibm,)?(?=[a-z]*[0-9])[0-9a-z]{7,16}"
_ACCEPTED = re.compile(f"{_UUID}|{_MACHINE_ID}|{_SERIAL}")


def normalize_uuid(text: str) -> str | None:
    """The UUID in lower case and otherwise unchanged, or None if it is not one."""
    lowered = text.strip(" \t\r\n\0").lower()
    return lowered if _ACCEPTED.fullmatch(lowered) else None


def derive_uuid(*parts: str) -> str:
    """A UUID that depends on `parts` alone, so that every process and every restart agrees on it."""
    return str(uuid.uuid5(_NAMESPACE, "\0".join(parts)))


def is_node_name(name: str) -> bool:
    """Looser than Kubernetes' own rule, since hosts and traces have names too."""
    return 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and name == name.strip()
