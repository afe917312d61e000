"""The installed version. importlib.metadata would tell, at the price of the email package in every agent's memory."""

import sys
from pathlib import Path

from elbowroom.agent.host.files import list_names


def installed_version() -> str:
    for folder in sys.path:
        for name in list_names(Path(folder)):
            if name.startswith("elbowroom-") and name.endswith(".dist-info"):
                return name.removeprefix("elbowroom-").removesuffix(".dist-info")
    return ""
