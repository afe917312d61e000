import pytest

from elbowroom.backend.kube.client import connect
from elbowroom.v1.errors import ElbowroomError

WHOLE = """
current-context: c
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", certificate-authority: missing.crt}}]
contexts: [{name: c, context: {cluster: c, user: u}}]
users: [{name: u, user: {token: hunter2}}]
"""


@pytest.mark.parametrize(
    "content",
    ["", "[]", "token: hunter2: x", WHOLE, WHOLE.replace(", user: u", ""), WHOLE.replace("context: c", "context: d")],
)
def test_a_kubeconfig_that_cannot_be_used_is_one_line_without_its_secrets(tmp_path, content):
    (tmp_path / "config").write_text(content)
    with pytest.raises(ElbowroomError, match=r"cannot use .*config: ") as refusal:
        connect(tmp_path / "config")
    assert "hunter2" not in str(refusal.value)
