import pytest
import yaml

from tests.support.backend import delivery, source
from tests.support.manifests import pod_manifest
from tests.support.processes import wait_for


def flow(reads, writes, ipc):
    return delivery(memory_read_bytes_per_second=reads * 1e9, memory_write_bytes_per_second=writes * 1e9, ipc=ipc)


@pytest.fixture
def pod_file(tmp_path):
    path = tmp_path / "pod.yaml"
    path.write_text(yaml.safe_dump(pod_manifest("p", requests={"cpu": 8})))
    return path


def test_scores_explain_and_place_agree_and_mark_what_is_not_measured(start_backend, pod_file):
    backend = start_backend(settings={"stale_after": 600})
    refusal = backend.cli("place", pod_file, check=False)
    assert refusal.returncode == 1 and "no nodes at all" in refusal.stderr
    backend.report("busy", flow(50, 60, 1.2))
    backend.report("quiet", flow(1, 1, 2.0))
    backend.report(source("vm", origin="simulated"), delivery())
    for profile in ("default", "bandwidth-per-ipc"):
        scores = backend.json("scores", "--profile", profile)
        assert [(each["node"], each["state"]) for each in scores] == [
            (name, "fresh") for name in ("quiet", "vm", "busy")
        ]
    assert scores[0]["system_uuid"] == source("quiet").system_uuid and scores[1]["origin"] == "simulated"
    table = backend.cli("scores", "vm", "stranger", "--pod", pod_file).stdout
    assert all(words in table for words in ("vm (simulated)", "not report memory traffic", "No agent has reported"))
    placed = backend.json("place", pod_file)
    told = backend.json("explain", source("quiet").system_uuid, "--pod", pod_file)
    assert (placed["node"], placed["selected"]["score"]) == (told["node"], told["score"]) and told["node"] == "quiet"
    words = backend.cli("explain", "vm", "--pod", "-", input=pod_file.read_text()).stdout
    for expected in ("vm (simulated) is reporting", "8 CPUs (from its requests)", "not measured here", "Offer: "):
        assert expected in words


def test_profiles_reload_and_a_bad_file_leaves_the_last_good_one(start_backend, pod_file):
    backend = start_backend(settings={"stale_after": 600})
    backend.report("a", delivery())
    refusal = backend.cli("scores", "--profile", "strict", check=False)
    assert refusal.returncode == 1 and "no profile named 'strict'" in refusal.stderr
    scoring = {"profile": "strict", "profiles": {"strict": {"ceilings": {"cpu": 0.5}}}}
    backend.write_settings({"stale_after": 600, "scoring": scoring})
    wait_for(lambda: "settings reloaded" in backend.process.log)
    backend.write_settings({"scoring": {"profiles": {"default": {"weights": {"gpu": 1}}}}})
    wait_for(lambda: "no scorer named 'gpu'" in backend.process.log)
    refusal = backend.cli("place", pod_file, check=False)
    assert refusal.returncode == 1 and "none of the 1 nodes fits" in refusal.stderr
    assert "CPU use would be 75.0%, over the ceiling of 50%" in refusal.stdout
