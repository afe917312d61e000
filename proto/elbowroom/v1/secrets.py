"""Reading keys and tokens from files. No error here quotes what a file holds."""

import re
from pathlib import Path

from elbowroom.v1.errors import ElbowroomError
from elbowroom.v1.limits import MAX_TOKEN_LENGTH

_TOKEN = re.compile(rb"[ -~]{1,%d}" % MAX_TOKEN_LENGTH)
_MAX_BYTES = 4 * 2**20  # a system's whole bundle of authorities has a quarter of one


def read_secret(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ElbowroomError(f"cannot read {path}: {error.strerror}; check the path and its permissions") from error
    if len(content) > _MAX_BYTES:
        raise ElbowroomError(f"{path} is over {_MAX_BYTES >> 20} MiB, which no key or token is; check the path")
    return content


def parse_tokens(content: bytes, path: Path) -> list[str]:
    """A token a line. A client sends the first and a backend accepts them all, so that a rotation can overlap."""
    lines = [line.strip() for line in content.removeprefix(b"\xef\xbb\xbf").splitlines() if line.strip()]
    if not (lines and all(_TOKEN.fullmatch(line) for line in lines)):
        raise ElbowroomError(
            f"{path} holds no token: it must have one a line, of up to {MAX_TOKEN_LENGTH} ASCII characters;"
            " make one with 'openssl rand -hex 32'"
        )
    return [line.decode() for line in lines]
