"""Helm on the shipped chart, and the values that the manual shows."""

import functools
import re
import subprocess

import yaml

from tests.support.processes import environment, wait_for
from tests.support.tools import ROOT, tool

CHART = ROOT / "deploy/chart"
MANUAL = ROOT / "docs/deploying.md"


def documented_values(manual=MANUAL):
    """Each block of the manual that begins `# values.yaml: NAME`, by that name."""
    blocks = re.findall(r"```yaml\n# values\.yaml: (.+?)\n(.*?)```", manual.read_text(), re.DOTALL)
    return {name: yaml.safe_load(text) for name, text in blocks}


def helm(*arguments, values=None, kube=None, check=True):
    command = [tool("helm"), *arguments, *([] if values is None else ["--values=-"])]
    variables = {"KUBECONFIG": kube.kubeconfig, "HOME": kube.folder} if kube else {"KUBECONFIG": "/dev/null"}
    options = {"input": yaml.safe_dump(values), "env": environment(variables), "timeout": 120}
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def template(values=None, *arguments, release="elbowroom", chart=CHART, **options):
    where = ["--namespace=elbowroom", "--kube-version=1.34.0"]
    return helm("template", release, chart, *where, *arguments, values=values or {}, **options)


def parse(text):
    """Manifests, by "Kind/name"."""
    documents = [document for document in yaml.load_all(text, yaml.CSafeLoader) if document]
    objects = {f"{document['kind']}/{document['metadata']['name']}": document for document in documents}
    assert len(objects) == len(documents), "two objects have one name"
    return objects


def render(values=None, *arguments, **options):
    return parse(template(values, *arguments, **options).stdout)


def pod_specs(objects):
    return {
        name: item["spec"]["template"]["spec"] for name, item in objects.items() if "template" in item.get("spec", {})
    }


def rights(role):
    """A role's rules as a set of "VERB RESOURCE"."""
    return {f"{verb} {resource}" for rule in role["rules"] for verb in rule["verbs"] for resource in rule["resources"]}


def apply(cluster, objects, dry_run=False):
    """Server-side apply, which refuses an unknown field. It costs a tenth of a call of kubectl."""
    for item in objects:
        version, where = item["apiVersion"], item["metadata"]
        plural = re.sub("ys$", "ies", re.sub("sss$", "sses", f"{item['kind'].lower()}s"))
        path = f"/{'apis' if '/' in version else 'api'}/{version}"
        path += f"/namespaces/{where['namespace']}" if "namespace" in where else ""
        path += f"/{plural}/{where['name']}?fieldManager=test&fieldValidation=Strict{'&dryRun=All' * dry_run}"
        cluster.patch(path, item, content_type="application/apply-patch+yaml")


def account(kube, objects, name):
    """A kubeconfig of the account, with its roles in force, and the rights that they grant."""
    kinds = ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")
    access = [objects[f"{kind}/{name}"] for kind in kinds if f"{kind}/{name}" in objects]
    token = kube.token_for("elbowroom", name)
    apply(kube, access)
    for rule in (role["rules"][0] for role in access if "rules" in role):
        asked = {"group": rule["apiGroups"][0], "resource": rule["resources"][0], "verb": rule["verbs"][0]}
        spec = {
            "user": f"system:serviceaccount:elbowroom:{name}",
            "resourceAttributes": asked | {"namespace": "elbowroom"},
        }
        review = functools.partial(kube.post, "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        wait_for(lambda review=review: review()["status"]["allowed"], "the role to take effect")
    return kube.kubeconfig_for(token), set().union(*(rights(role) for role in access if "rules" in role))


def calls(kube, name, refused):
    events = kube.audit(f"system:serviceaccount:elbowroom:{name}")
    return {
        f"{event['verb']} {'/'.join(filter(None, map(event['objectRef'].get, ('resource', 'subresource'))))}"
        for event in events
        if (event["responseStatus"]["code"] == 403) == refused
    }
