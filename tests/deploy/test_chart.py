"""What the chart renders, and what it refuses."""

import json
import tomllib

import pytest
import yaml

from tests.deploy.chart import CHART, documented_values, helm, parse, pod_specs, render, rights, template
from tests.support.tools import ROOT

EVERYTHING = {
    "backend": {"replicas": 2},
    "scheduler": {"enabled": True},
    "networkPolicy": {"enabled": True},
    "monitoring": {part: {"enabled": True} for part in ("serviceMonitor", "prometheusRule", "grafanaDashboard")},
}
WATCHING = {f"{verb} {kind}" for verb in ("list", "watch") for kind in ("nodes", "pods", "replicasets", "jobs")}


@pytest.fixture(scope="module")
def objects():
    return render(EVERYTHING)


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_helm_lint_finds_nothing(values):
    helm("lint", CHART, "--strict", "--kube-version=1.34.0", values=values)


def test_the_chart_has_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"controler": {"evict": "on"}}, "controler"),
        ({"controller": {"evict": "yes please"}}, "dry-run"),
        ({"settings": {"controller": {"evict": "on"}}}, "set controller.evict"),
        ({"settings": {"shadow": True}}, "shadow"),
        ({"agent": {"capability": "ALL"}}, "PERFMON"),
        ({"scheduler": {"name": "default-scheduler"}}, "scheduler"),
        ({"database": {"type": "sqlite"}, "backend": {"replicas": 2}}, "cannot share SQLite"),
        ({"database": {"type": "external"}}, "needs database.external.url"),
        ({"database": {"external": {"url": "mysql://me@db/elbowroom"}}}, "would be ignored"),
        (
            {"database": {"type": "external", "external": {"url": "mysql://me:hunter2@db/x", "existingSecret": "db"}}},
            "holds a password",
        ),
    ],
)
def test_a_mistake_in_the_values_is_refused_by_name(values, complaint):
    result = template(values, check=False)
    assert result.returncode != 0
    assert complaint in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize(
    ("switches", "more"),
    [
        ({}, set()),
        ({"publish": "dry-run", "evict": "dry-run", "steer": False}, set()),
        ({"publish": "on"}, {"get nodes", "patch nodes/status", "create events"}),
        ({"steer": True}, {"get nodes", "patch nodes", "create events"}),
        ({"evict": "on"}, {"get nodes", "patch nodes", "get pods", "create pods/eviction", "create events"}),
    ],
)
def test_the_backend_has_a_right_only_while_its_action_is_on(switches, more):
    assert (
        rights(render({"controller": switches})["ClusterRole/elbowroom-backend"])
        == WATCHING | {"create tokenreviews"} | more
    )


def test_the_agent_has_one_capability_and_no_rights(objects):
    pod = pod_specs(objects)["DaemonSet/elbowroom-agent"]
    assert pod["containers"][0]["securityContext"] == {
        "privileged": False,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"], "add": ["PERFMON"]},
    }
    assert not {"hostPID", "hostIPC", "hostNetwork"} & set(pod)
    assert pod["automountServiceAccountToken"] is False
    bound = {subject["name"] for item in objects.values() for subject in item.get("subjects", [])}
    assert bound == {"elbowroom-backend", "elbowroom-scheduler", "elbowroom-cleanup"}


def test_of_the_host_the_agent_can_write_only_its_spool(objects):
    pod = pod_specs(objects)["DaemonSet/elbowroom-agent"]
    paths = {volume["name"]: volume["hostPath"]["path"] for volume in pod["volumes"] if "hostPath" in volume}
    writable = [mount["name"] for mount in pod["containers"][0]["volumeMounts"] if not mount.get("readOnly")]
    assert [paths.pop(name) for name in writable] == ["/var/lib/elbowroom"]
    assert set(paths.values()) == {"/sys/fs/cgroup", "/etc/machine-id"}


def test_the_agent_runs_on_any_node_and_displaces_nothing(objects):
    pod = pod_specs(objects)["DaemonSet/elbowroom-agent"]
    assert pod["tolerations"] == [{"operator": "Exists"}]
    assert set(pod["containers"][0]["resources"]["limits"]) == {"cpu", "memory"}
    assert objects[f"PriorityClass/{pod['priorityClassName']}"]["preemptionPolicy"] == "Never"


def test_every_selector_finds_exactly_one_kind_of_pod(objects):
    labels = [objects[name]["spec"]["template"]["metadata"]["labels"] for name in pod_specs(objects)]
    selectors = [item["spec"]["selector"] for item in objects.values() if item["kind"] == "Service"]
    selectors.append(objects["PodDisruptionBudget/elbowroom-backend"]["spec"]["selector"]["matchLabels"])
    for policy in (item["spec"] for item in objects.values() if item["kind"] == "NetworkPolicy"):
        rules = policy.get("ingress", []) + policy.get("egress", [])
        peers = [peer for rule in rules for peer in rule.get("from", []) + rule.get("to", [])]
        selectors += [peer["podSelector"]["matchLabels"] for peer in (policy, *peers)]
    assert len(selectors) == 10
    for selector in selectors:
        assert sum(selector.items() <= pod.items() for pod in labels) == 1, selector


def test_a_single_replica_has_no_budget_to_hold_up_a_drain():
    assert not [name for name in render({"scheduler": {"enabled": True}}) if name.startswith("PodDisruptionBudget")]


def test_the_second_scheduler_calls_the_extender_as_the_shipped_configuration_does(objects):
    config = yaml.safe_load(objects["ConfigMap/elbowroom-scheduler"]["data"]["config.yaml"])
    shipped = yaml.safe_load((ROOT / "deploy/scheduler/kube-scheduler.yaml").read_text())
    assert config["extenders"] == shipped["extenders"]
    assert config["profiles"] == [{"schedulerName": "elbowroom"}]


def test_the_second_scheduler_is_of_a_managed_clusters_version():
    pods = pod_specs(render({"scheduler": {"enabled": True}}, "--kube-version=v1.33.5-gke.1200"))
    assert pods["Deployment/elbowroom-scheduler"]["containers"][0]["image"].endswith("/kube-scheduler:v1.33.5")


def test_alerts_and_dashboard_are_the_shipped_files_even_in_a_packaged_chart(tmp_path):
    helm("package", CHART, "--destination", tmp_path)
    (package,) = tmp_path.glob("*.tgz")
    objects = parse(helm("template", "elbowroom", package, "--kube-version=1.34.0", values=EVERYTHING).stdout)
    rules, dashboard = (ROOT / "deploy/monitoring" / name for name in ("alerts.yaml", "grafana-dashboard.json"))
    assert objects["PrometheusRule/elbowroom-alerts"]["spec"] == yaml.safe_load(rules.read_text())
    assert json.loads(objects["ConfigMap/elbowroom-dashboard"]["data"]["elbowroom.json"]) == json.loads(
        dashboard.read_text()
    )


def test_cert_manager_makes_the_secret_that_the_pods_mount():
    objects = render(documented_values()["cert-manager"])
    certificate = objects["Certificate/elbowroom-tls"]["spec"]
    assert "Secret/elbowroom-tls" not in objects
    assert certificate["secretName"] == "elbowroom-tls"
    assert "elbowroom.elbowroom.svc" in certificate["dnsNames"]
    authority = objects[f"Issuer/{certificate['issuerRef']['name']}"]["spec"]["ca"]["secretName"]
    assert objects["Certificate/elbowroom-authority"]["spec"]["secretName"] == authority
