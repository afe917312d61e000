import pytest

from elbowroom.agent.host.identity import read_identity
from elbowroom.v1.errors import ElbowroomError
from elbowroom.v1.identity import derive_uuid, normalize_uuid

DMI = "sys/class/dmi/id/product_uuid"
MACHINE_ID = "0123456789abcdef0123456789abcdef"
UUID = "a1b2c3d4-e5f6-4788-99aa-bbccddeeff00"


def identity(host, override=None):
    found = read_identity(host.root, "edge-1", override)
    return found.system_uuid, found.source


def test_each_source_gives_way_to_the_next(host):
    host.write(DMI, UUID.upper())
    host.write("proc/device-tree/system-id", b"IBM,03061C14A\0")
    host.write("etc/machine-id", MACHINE_ID)
    assert identity(host, "11111111-2222-4333-8444-555555555555")[1] == "override"
    assert identity(host) == (UUID, "dmi")
    host.remove("sys/class/dmi")
    assert identity(host) == ("ibm,03061c14a", "device-tree")
    host.remove("proc/device-tree")
    assert identity(host) == (MACHINE_ID, "machine-id")
    host.remove("etc")
    assert identity(host) == (derive_uuid("node", "edge-1"), "node-name")


@pytest.mark.parametrize(
    "placeholder",
    [
        "00000000-0000-0000-0000-000000000000",
        "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
        "ffffffff-ffff-ffff-ffff-ffffffffffff",
        "03000200-0400-0500-0006-000700080009",
        "12345678-1234-5678-90AB-CDDEEFAABBCC",
        "Not Settable",
        "",
    ],
)
def test_a_firmware_placeholder_is_passed_over_and_named(host, placeholder):
    host.write(DMI, placeholder)
    host.write("etc/machine-id", MACHINE_ID)
    assert identity(host) == (MACHINE_ID, "machine-id")
    assert repr(placeholder) in read_identity(host.root, "edge-1").passed_over[0]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("system-id", b"IBM,03061C14A\0", "ibm,03061c14a"),  # PowerVM
        ("system-id", b"7880BAA         \0", "7880baa"),  # bare metal pads its serial
        ("vm,uuid", UUID.encode() + b"\0", UUID),  # a KVM guest
        ("system-id", b"0000000\0", None),
        ("system-id", b"unavailable\0", None),
    ],
)
def test_the_device_tree_is_read_through_its_absolute_link(host, name, content, expected):
    host.remove("sys/class/dmi")
    host.write(f"sys/firmware/devicetree/base/{name}", content)
    (host.root / "proc/device-tree").symlink_to("/sys/firmware/devicetree/base")
    uuid, source = identity(host)
    assert (uuid, source) == ((expected, "device-tree") if expected else (derive_uuid("node", "edge-1"), "node-name"))
    assert normalize_uuid(uuid) == uuid  # so the backend takes it


def test_a_link_never_leads_out_of_the_root_to_the_images_machine_id(host, tmp_path):
    host.remove("sys/class/dmi")
    (image := tmp_path / "machine-id").write_text("f" * 31 + "0")
    (host.root / "etc").mkdir()
    (host.root / "etc/machine-id").symlink_to(image)
    assert identity(host)[1] == "node-name"
    host.write(str(image).lstrip("/"), MACHINE_ID)
    assert identity(host) == (MACHINE_ID, "machine-id")


def test_a_loop_of_links_is_no_identity(host):
    host.remove("sys/class/dmi")
    (host.root / "etc").mkdir()
    (host.root / "etc/machine-id").symlink_to("/etc/machine-id")
    assert identity(host)[1] == "node-name"


def test_a_pod_without_the_hosts_machine_id_mounted_does_not_use_its_own(host, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    root = host.root.parents[-1]
    mounted = " /etc/machine-id " in (root / "proc/self/mounts").read_text()
    assert read_identity(root, "edge-1").source != "machine-id" or mounted


def test_a_wrong_override_is_an_error_and_not_a_fallback(host):
    with pytest.raises(ElbowroomError, match="--system-uuid 'node-a' is not a UUID"):
        identity(host, "node-a")
