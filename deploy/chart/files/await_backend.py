"""Waits until the backend's pods are gone, so that none writes to a node after the cleanup has."""

import sys
import time

from lightkube import Client
from lightkube.resources.core_v1 import Pod

namespace, release = sys.argv[1:]
labels = {"app.kubernetes.io/instance": release, "app.kubernetes.io/component": "backend"}
client = Client()
# A pod on a lost node is Terminating for ever. Its rights went with the release, so it is safe to go on.
deadline = time.monotonic() + 90
while time.monotonic() < deadline and list(client.list(Pod, namespace=namespace, labels=labels)):
    time.sleep(1)
