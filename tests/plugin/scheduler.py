"""The scheduler that `make plugin` builds, on a test's control plane."""

import re

from tests.support.processes import wait_for
from tests.support.tools import ROOT, missing

BINARY = ROOT / "plugin/bin/kube-scheduler"
WEIGHT = 5
SCORING, NOT_SCORING = "Elbowroom is scoring pods", "Elbowroom is not scoring pods"


def profile(address, name="default-scheduler", **args):
    """A profile of the scheduler, with the plugin on."""
    return {
        "schedulerName": name,
        "plugins": {"multiPoint": {"enabled": [{"name": "Elbowroom", "weight": WEIGHT}]}},
        "pluginConfig": [{"name": "Elbowroom", "args": {"backend": address} | args}],
    }


def patient(address, name="default-scheduler", **args):
    """The default timeout is a latency, which a test on a crowded machine must not depend on."""
    return profile(address, name, **{"timeout": "60s"} | args)


class Scheduler:
    """`config` is the rest of a KubeSchedulerConfiguration. With `verbose`, it logs what `points` reads."""

    def __init__(self, kube, *profiles, kubeconfig=None, verbose=True, **config):
        if not BINARY.exists():
            missing("the plugin is not built: run 'make plugin'")
        config |= {"profiles": list(profiles)} if profiles else {}
        command = [BINARY, *["--vmodule=schedule_one=10"] * verbose]
        self.kube, self.process = kube, kube.start_scheduler(config, kubeconfig, command)

    @classmethod
    def connected(cls, kube, *profiles, **options):
        scheduler = cls(kube, *profiles, **options)
        wait_for(lambda: scheduler.metric("backend_up") == len(profiles), "the plugin to connect")
        return scheduler

    def metric(self, name, **labels):
        """The sum of the plugin's series that have these labels."""
        series = re.findall(
            rf"^elbowroom_plugin_{name}{{(.*)}} (\S+)$", self.kube.get("/metrics", port=self.process.port), re.MULTILINE
        )
        assert series, f"the scheduler has no metric {name}"
        return sum(float(value) for have, value in series if all(f'{k}="{v}"' in have for k, v in labels.items()))

    def points(self, pod):
        """What the plugin gave each candidate for a pod, from 0 to 100."""
        pattern = rf'"Plugin scored node for pod".* pod="default/{pod}" plugin="Elbowroom" node="(.*?)" score=(\d+)'
        return {node: int(score) // WEIGHT for node, score in re.findall(pattern, self.process.log)}

    def complaints(self):
        return [line for line in self.process.log.splitlines() if NOT_SCORING in line]


def why_pending(kube, name):
    conditions = wait_for(lambda: kube.pod(name)["status"].get("conditions"), f"an attempt to schedule {name}")
    assert conditions[0]["status"] == "False", f"{name} was bound"
    return conditions[0]["message"]
