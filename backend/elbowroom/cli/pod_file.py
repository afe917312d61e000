"""Reads the pod out of a manifest file, YAML or JSON, as kubectl and Helm print them and as editors save them."""

import contextlib
from collections.abc import Iterator
from typing import IO, Any

import msgspec
import yaml

from elbowroom.backend import documents
from elbowroom.backend.kube.manifests import manifest_pod, template_of
from elbowroom.v1.errors import ElbowroomError
from elbowroom.v1.limits import MAX_POD_BYTES
from elbowroom.v1.scoring_pb2 import PodToPlace

_MAX_BYTES = 16 * 2**20


def read_pod(file: IO[bytes]) -> PodToPlace:
    """Other objects in the file, such as a Service, are passed over."""
    content = file.read(_MAX_BYTES + 1)
    try:
        if len(content) > _MAX_BYTES:
            raise ValueError(f"it is over {_MAX_BYTES >> 20} MiB: give a file with one pod or workload")
        # All that is read is ASCII, whatever a comment is in.
        text = content.decode(documents.encoding_of(content), "replace").removeprefix("\ufeff")
        found = [each for document in _documents(text) for each in _objects(document) if template_of(each)]
        if len(found) > 1:
            kinds = ", ".join(str(each.get("kind")) for each in found[:4]) + ", ..." * (len(found) > 4)
            raise ValueError(f"it holds {len(found)} pods or workloads ({kinds}): give a file with one")
        # Through JSON, so that what is checked here is what the backend will see.
        manifest = msgspec.json.encode(found[0] if found else None)
        if len(manifest) > MAX_POD_BYTES:
            raise ValueError(f"its pod or workload is over {MAX_POD_BYTES >> 20} MiB, which no cluster would store")
        manifest_pod(msgspec.json.decode(manifest), {})
    except yaml.MarkedYAMLError as error:
        raise ElbowroomError(
            f"{file.name}{documents.describe(error)}; check it with 'kubectl apply --dry-run'"
        ) from error
    except (yaml.YAMLError, RecursionError, TypeError, OverflowError, AttributeError, LookupError) as error:
        # PyYAML raises the last two for a tag on a value that does not suit it.
        raise ElbowroomError(f"{file.name} is not a manifest: give YAML or JSON") from error
    except ValueError as error:
        raise ElbowroomError(f"{file.name}: {str(error).replace('`$.', '`').replace(' - at ', ', at ')}") from error
    return PodToPlace(manifest=manifest.decode())


def _documents(text: str) -> list[Any]:
    with contextlib.suppress(msgspec.DecodeError):
        return [msgspec.json.decode(text)]  # YAML would refuse JSON that is indented with tabs
    documents.check_size(text)
    for root in yaml.compose_all(text, documents.Loader):
        kinds = [key for key, _ in root.value if key.value == "kind"] if isinstance(root, yaml.MappingNode) else []
        if len(kinds) > 1:  # YAML would silently keep the last
            raise yaml.MarkedYAMLError(problem="a second object starts without ---", problem_mark=kinds[1].start_mark)
    return list(yaml.load_all(text, documents.Loader))


def _objects(document: Any) -> Iterator[Any]:
    items = document.get("items") if isinstance(document, dict) else document
    yield from items if isinstance(items, list) else [document]
