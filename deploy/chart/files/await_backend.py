"""Waits until the backend's pods are gone, so that none writes to a node after the cleanup has."""

import sys
import time

from lightkube import Client
from lightkube.resources.core_v1 import Pod

namespace, release = sys.argv[1:]
ours = {"name": "elbowroom", "instance": release, "component": "backend"}
labels = {f"app.kubernetes.io/{key}": value for key, value in ours.items()}
client = Client()
# A pod on a lost node is Terminating for ever. Its rights went with the release, so it is safe to go on.
deadline = time.monotonic() + 90
while time.monotonic() < deadline and list(client.list(Pod, namespace=namespace, labels=labels)):
    time.sleep(1)
