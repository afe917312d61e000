import pytest

from tests.support.kubernetes import ControlPlane
from tests.support.processes import wait_for

# Stand-ins with no schema. They let the API server check all of such an object but its spec.
_CUSTOM = {"cert-manager.io": ("Certificate", "Issuer"), "monitoring.coreos.com": ("ServiceMonitor", "PrometheusRule")}


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """A control plane of these tests' own, since an install leaves roles and classes that no wipe removes."""
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane:
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        for group, kinds in _CUSTOM.items():
            for kind in kinds:
                names = {"kind": kind, "plural": f"{kind.lower()}s"}
                spec = {"group": group, "scope": "Namespaced", "names": names}
                spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
                definition = {"metadata": {"name": f"{names['plural']}.{group}"}, "spec": spec}
                plane.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        for group, kinds in _CUSTOM.items():
            wait_for(
                lambda g=group, k=kinds: len(plane.get(f"/apis/{g}/v1")["resources"]) == len(k), ignore=AssertionError
            )
        plane.add_namespace("elbowroom")
        yield plane
