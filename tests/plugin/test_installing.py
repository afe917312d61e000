"""The scheduler as an operator configures it: by hand, from the shipped file, and from the chart."""

import base64
import subprocess

import pytest
import yaml

from elbowroom.v1.endpoint import Endpoint
from tests.deploy.chart import apply, render
from tests.e2e.test_scheduler import LONG_FRESH, place, quiet_and_noisy
from tests.plugin.scheduler import BINARY, Scheduler, profile
from tests.support.processes import wait_for
from tests.support.tools import ROOT

PLUGIN = {"scheduler": {"enabled": True, "plugin": True}}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (profile("http://elbowroom:9740"), "give a host and a port"),
        (profile("127.0.0.1:1", tokenfiel="x"), 'unknown field \\"tokenfiel\\"'),
        (profile("127.0.0.1:1", caFile="/no/such/file"), "caFile: open /no/such/file: no such file"),
        (profile("127.0.0.1:1") | {"pluginConfig": []}, "there are none: add pluginConfig"),
    ],
)
def test_bad_arguments_stop_the_scheduler_with_the_cause(kube, tmp_path, given, cause):
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    config |= {"clientConnection": {"kubeconfig": str(kube.kubeconfig)}, "profiles": [given]}
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    command = [BINARY, f"--config={tmp_path / 'config'}", "--secure-port=0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert cause in result.stderr.splitlines()[-1]


def test_it_names_the_kubernetes_release_that_the_manual_does():
    version = subprocess.run([BINARY, "--version"], capture_output=True, text=True, check=True).stdout.split()[1]
    assert version.endswith("+elbowroom")
    assert f"kube-scheduler {version.removesuffix('+elbowroom')[1:]}" in (ROOT / "docs/plugin.md").read_text()


def test_the_charts_scheduler_scores_with_its_own_rights_secrets_and_configuration(kube, start_backend, tmp_path):
    objects = render(PLUGIN)
    kube.add_namespace("elbowroom")
    apply(kube, [item for name, item in objects.items() if "-scheduler" in name and "Deployment" not in name])
    pod = objects["Deployment/elbowroom-scheduler"]["spec"]["template"]["spec"]
    secrets = {each["name"]: each["secret"]["secretName"] for each in pod["volumes"] if "secret" in each}
    for mount in (each for each in pod["containers"][0]["volumeMounts"] if each["name"] in secrets):
        folder = tmp_path / mount["mountPath"][1:]
        folder.mkdir(parents=True)
        for key, content in objects[f"Secret/{secrets[mount['name']]}"]["data"].items():
            (folder / key).write_bytes(base64.b64decode(content))

    tls, token = tmp_path / "etc/elbowroom/tls", tmp_path / "etc/elbowroom/read-token/token"
    flags = ["--grpc-tls-cert", tls / "tls.crt", "--grpc-tls-key", tls / "tls.key", "--read-token-file", token]
    backend = start_backend(*flags, settings=LONG_FRESH)
    backend.close()
    backend.channel = Endpoint(backend.address, ca_file=tls / "ca.crt").channel()
    quiet_and_noisy(kube, backend)

    config = yaml.safe_load(objects["ConfigMap/elbowroom-scheduler"]["data"]["config.yaml"])
    args = config["profiles"][0]["pluginConfig"][0]["args"]
    shipped = yaml.safe_load((ROOT / "deploy/scheduler/plugin.yaml").read_text())["profiles"][0]
    assert shipped["plugins"] == config["profiles"][0]["plugins"]
    assert shipped["pluginConfig"][0]["args"] | {"filter": False} == args
    args |= {key: f"{tmp_path}{args[key]}" for key in ("caFile", "tokenFile")}
    args |= {"backend": backend.address, "serverName": args["backend"].partition(":")[0], "timeout": "60s"}
    config["leaderElection"]["leaderElect"] = True
    account = kube.kubeconfig_for(kube.token_for("elbowroom", pod["serviceAccountName"]))
    scheduler = Scheduler(kube, *config.pop("profiles"), kubeconfig=account, **config)
    wait_for(lambda: scheduler.metric("backend_up"), "the plugin to connect")
    assert place(kube, "p", 4, spec={"schedulerName": "elbowroom"}) == {"quiet": 4}
    assert "forbidden" not in scheduler.process.log
