"""The value `scheduler.plugin`. The plugin's own tests run a scheduler on what it renders."""

import yaml

from tests.deploy.chart import apply, pod_specs, render, template


def values(**scheduler):
    return {"scheduler": {"enabled": True, "plugin": True} | scheduler, "networkPolicy": {"enabled": True}}


def image(objects):
    return pod_specs(objects)["Deployment/elbowroom-scheduler"]["containers"][0]["image"]


def test_one_value_puts_our_scheduler_in_the_stock_ones_place(kube):
    objects = render(values(weight=7))
    config = yaml.safe_load(objects["ConfigMap/elbowroom-scheduler"]["data"]["config.yaml"])
    assert "extenders" not in config
    assert config["profiles"][0]["plugins"]["multiPoint"]["enabled"] == [{"name": "Elbowroom", "weight": 7}]
    version = objects["Deployment/elbowroom-scheduler"]["metadata"]["labels"]["app.kubernetes.io/version"]
    assert image(objects) == f"elbowroom-scheduler:{version}"
    assert image(render(values(pluginImage={"repository": "ours", "tag": "1"}))) == "ours:1"
    kube.add_namespace("elbowroom")
    apply(kube, [objects["Deployment/elbowroom-scheduler"], objects["NetworkPolicy/elbowroom-plugin"]], dry_run=True)


def test_the_network_policy_opens_the_grpc_port_to_the_plugin_alone():
    (rule,) = render(values())["NetworkPolicy/elbowroom-plugin"]["spec"]["ingress"]
    callers = [peer["podSelector"]["matchLabels"]["app.kubernetes.io/component"] for peer in rule["from"]]
    assert (rule["ports"], callers) == ([{"port": 9740}], ["scheduler"])
    assert "NetworkPolicy/elbowroom-plugin" not in render(values(plugin=False))


def test_a_cluster_that_is_too_old_for_it_is_refused():
    assert "needs Kubernetes 1.34" in template(values(), "--kube-version=1.33.5", check=False).stderr
    assert image(render(values(), "--kube-version=1.34.1-gke.100"))
