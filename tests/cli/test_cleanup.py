from elbowroom.backend import names
from tests.support.lending import CPU, OPTED_IN, advertised, taints
from tests.support.processes import cli_json, run_cli

RENAMED, THEIRS = "example.test/batch-cpu", "example.test/gpu"


def add_used_node(kube):
    resources = {RENAMED: "8000", CPU: "100", THEIRS: "2"}
    keys = (names.PRESSURE_TAINT, "example.test/maintenance", names.CONTENDED_TAINT)
    kube.add_node(
        "a",
        labels=OPTED_IN,
        annotations={names.PUBLISHED_ANNOTATION: f"{RENAMED},cpu", names.BANDWIDTH_ANNOTATION: "45G", "theirs": "x"},
        taints=[{"key": key, "effect": "PreferNoSchedule"} for key in keys],
        status={"capacity": resources, "allocatable": resources},
    )


def test_cleanup_removes_only_what_is_ours_lists_who_still_asks_and_can_run_twice(kube):
    add_used_node(kube)
    kube.add_node("untouched")
    kube.add_pod("running", node="a", requests={RENAMED: 500})
    kube.add_pod("pending", requests={CPU: 100})
    kube.add_pod("other", node="a", requests={THEIRS: 1})
    cleanup = "cleanup", "--kubeconfig", kube.backend_kubeconfig

    shown = run_cli(*cleanup, "--dry-run").stdout
    assert "Would remove" in shown and "default/running" in shown
    assert kube.audit("backend", writes_only=True) == []

    report = cli_json(*cleanup)
    assert [(pod["name"], pod["node"]) for pod in report["pods"]] == [("pending", None), ("running", "a")]
    assert (advertised(kube), taints(kube)) == ({THEIRS: 2}, ["example.test/maintenance"])
    node = kube.node("a")
    assert node["metadata"]["annotations"] == {names.BANDWIDTH_ANNOTATION: "45G", "theirs": "x"}
    assert node["status"]["capacity"]["cpu"] == "16"

    writes = kube.audit("backend", writes_only=True)
    assert cli_json(*cleanup)["nodes"] == []
    assert kube.audit("backend", writes_only=True) == writes

    run_cli(*cleanup, "--all")
    metadata = kube.node("a")["metadata"]
    assert not any(key.startswith("elbowroom.io/") for key in [*metadata["labels"], *metadata["annotations"]])


def test_cleanup_without_the_right_says_so_in_one_line(kube):
    result = run_cli("cleanup", "--kubeconfig", kube.kubeconfig_for(kube.tokens["nobody"]), check=False)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "forbidden" in line
