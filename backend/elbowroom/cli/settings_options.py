"""The settings file, for the commands that work without a backend."""

from pathlib import Path

import msgspec

from elbowroom.backend.settings import Settings, SettingsFile
from elbowroom.cli.options import FILE, option

config_option = option("--config", type=FILE, help="The backend's settings file, for its policies and pool_label.")
pool_label_option = option(
    "--pool-label", metavar="KEY", help="The Nodes' label that names a pool.  [default: the usual ones of clouds]"
)


def load_settings(config: Path | None, pool_label: str | None = None) -> Settings:
    settings = SettingsFile(config).current
    return msgspec.structs.replace(settings, pool_label=pool_label) if pool_label else settings
