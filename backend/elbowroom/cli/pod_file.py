"""Reads the pod out of a manifest file, YAML or JSON, as kubectl and Helm print them and as editors save them."""

import codecs
import contextlib
from collections.abc import Iterator
from typing import IO, Any

import msgspec
import yaml

from elbowroom.backend.kube.manifests import manifest_pod, template_of
from elbowroom.v1.errors import ElbowroomError
from elbowroom.v1.scoring_pb2 import PodToPlace

_MAX_BYTES = 16 * 2**20


def read_pod(file: IO[bytes]) -> PodToPlace:
    """Other objects in the file, such as a Service, are passed over."""
    content = file.read(_MAX_BYTES + 1)
    try:
        if len(content) > _MAX_BYTES:
            raise ValueError(f"it is over {_MAX_BYTES >> 20} MiB: give a file with one pod or workload")
        found = [each for document in _documents(_text(content)) for each in _objects(document) if template_of(each)]
        if len(found) > 1:
            kinds = ", ".join(str(each.get("kind")) for each in found[:4]) + ", ..." * (len(found) > 4)
            raise ValueError(f"it holds {len(found)} pods or workloads ({kinds}): give a file with one")
        # Through JSON, so that what is checked here is what the backend will see.
        manifest = msgspec.json.encode(found[0] if found else None)
        manifest_pod(msgspec.json.decode(manifest), {})
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ElbowroomError(f"{file.name}{line}: {error.problem}; check it with 'kubectl apply --dry-run'") from error
    except (yaml.YAMLError, RecursionError, TypeError, OverflowError, AttributeError, LookupError) as error:
        # PyYAML raises the last two for a tag on a value that does not suit it.
        raise ElbowroomError(f"{file.name} is not a manifest: give YAML or JSON") from error
    except ValueError as error:
        raise ElbowroomError(f"{file.name}: {str(error).replace('`$.', '`').replace(' - at ', ', at ')}") from error
    return PodToPlace(manifest=manifest.decode())


def _text(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # what PowerShell's > writes
        return content.decode("utf-16")
    return content.decode("utf-8-sig", "replace")  # all that is read is ASCII, whatever a comment is in


def _documents(text: str) -> list[Any]:
    with contextlib.suppress(msgspec.DecodeError):
        return [msgspec.json.decode(text)]  # YAML would refuse JSON that is indented with tabs
    for root in yaml.compose_all(text, yaml.SafeLoader):
        kinds = [key for key, _ in root.value if key.value == "kind"] if isinstance(root, yaml.MappingNode) else []
        if len(kinds) > 1:  # YAML would silently keep the last
            raise yaml.MarkedYAMLError(problem="a second object starts without ---", problem_mark=kinds[1].start_mark)
    return list(yaml.safe_load_all(text))


def _objects(document: Any) -> Iterator[Any]:
    items = document.get("items") if isinstance(document, dict) else document
    yield from items if isinstance(items, list) else [document]
