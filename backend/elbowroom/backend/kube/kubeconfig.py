"""Kubeconfig files, through the loader of Kubernetes' own Python client, which runs plugins and renews tokens."""

import base64
import contextlib
import dataclasses
import logging
import math
import ssl
import tempfile
import time
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import lightkube
import yaml
from kubernetes.config.config_exception import ConfigException
from kubernetes.config.kube_config import ConfigNode, KubeConfigLoader
from lightkube.config.models import Cluster, User

from elbowroom.backend import documents
from elbowroom.backend.kube.access import Access, access_by
from elbowroom.v1.errors import ElbowroomError

MAX_BYTES = 16 * 2**20
_RENEWED = ("id-token", "refresh-token", "access-token", "expiry")
_Files = dict[Path, dict[str, Any]]


class Kubeconfig:
    """One file, or several that are merged as those of $KUBECONFIG are: the first to define a name wins."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._context: str | None = None  # kept, so that "kubectl config use-context" redirects no running program

    def read(self) -> Access:
        try:
            with tempfile.TemporaryDirectory() as folder:  # the loader hands over keys only as files
                return self._resolve({path: _parse(path) for path in self._paths}, folder)
        except (ConfigException, OSError) as error:
            raise self._unusable(str(error).removeprefix("Invalid kube-config file. ")) from error
        except documents.TooLargeError as error:
            raise self._unusable(str(error.problem)) from error
        except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError) as error:
            # The parser's own message may quote the file, which holds secrets.
            mark = getattr(error, "problem_mark", None)
            raise self._unusable(
                f"it is not a whole kubeconfig file{f' (line {mark.line + 1})' if mark else ''}"
            ) from error
        except Exception as error:  # the libraries that the loader renews an OIDC token with have no common error
            raise self._unusable(f"its token cannot be renewed ({type(error).__name__})") from error

    def _resolve(self, files: _Files, folder: str) -> Access:
        self._context = self._context or next(filter(None, (f.get("current-context") for f in files.values())), None)
        if self._context is None:
            raise ConfigException("it has no current-context")
        _, context = _entry(files, "context", self._context)
        cluster_file, cluster = _entry(files, "cluster", context.get("cluster"))
        user_file, user = _entry(files, "user", context["user"]) if context.get("user") else (cluster_file, {})
        given = _with_oidc_defaults(_anchored(user, user_file))
        chosen = {
            "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
            "clusters": [{"name": "chosen", "cluster": _anchored(cluster, cluster_file)}],
            "users": [{"name": "chosen", "user": given}],
        }

        def save() -> None:
            """An OIDC provider may accept a refresh token only once, so kubectl needs the next one too."""
            renewed = given["auth-provider"]["config"]
            user["auth-provider"]["config"] |= {key: renewed[key] for key in _RENEWED if key in renewed}
            user_file.write_text(yaml.safe_dump(files[user_file]))

        options = {"config_base_path": user_file.absolute().parent, "config_persister": save, "temp_file_path": folder}
        loader = KubeConfigLoader(ConfigNode(str(self._paths[0]), chosen), "chosen", **options)
        found = SimpleNamespace(api_key={}, ssl_ca_cert=None, cert_file=None, key_file=None, verify_ssl=True)
        with _raising_what_is_logged():
            loader.load_and_set(found)
        authorization = found.api_key.get("BearerToken", "").strip()
        config = lightkube.KubeConfig.from_one(
            cluster=Cluster(found.host, certificate_auth_data=_data(found.ssl_ca_cert), insecure=not found.verify_ssl),
            user=User(
                token=authorization.removeprefix("Bearer ") if authorization.startswith("Bearer ") else None,
                client_cert_data=_data(found.cert_file),
                client_key_data=_data(found.key_file),
            ),
            context_name=self._context,
            namespace=context.get("namespace"),
        ).get()
        assert config is not None
        access, expiry = access_by(config), getattr(loader, "expiry", None)
        return dataclasses.replace(
            access,
            headers=(*([("Authorization", authorization)] if authorization else []), *_impersonation(user)),
            proxy=getattr(found, "proxy", None) or access.proxy,
            server_name=getattr(found, "tls_server_name", None),
            lasts=expiry.timestamp() - time.time() if expiry else math.inf if user.get("exec") else None,
        )

    def _unusable(self, cause: str) -> ElbowroomError:
        names = ", ".join(map(str, self._paths))
        return ElbowroomError(f"cannot use {names}: {cause[:500]}; try it with 'kubectl get nodes'")


def _parse(path: Path) -> dict[str, Any]:
    try:
        content = documents.read_at_most(path, MAX_BYTES)
    except ValueError as error:
        raise ConfigException(str(error)) from error
    documents.check_size(content)
    return yaml.load(content, documents.Loader) or {}


def _entry(files: _Files, kind: str, name: object) -> tuple[Path, dict[str, Any]]:
    for path, content in files.items():
        for entry in content.get(f"{kind}s") or ():
            if entry["name"] == name:
                return path, entry.get(kind) or {}
    raise ConfigException(f"it has no {kind} named {name!r}")


def _anchored(entry: dict[str, Any], file: Path) -> dict[str, Any]:
    """A path is relative to the file that names it, and a key without a value is absent."""
    paths = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
    return {
        key: str(file.absolute().parent / value) if key in paths else value for key, value in entry.items() if value
    }


def _with_oidc_defaults(user: dict[str, Any]) -> dict[str, Any]:
    """kubectl's. Given no authority, the loader would not verify the provider that it sends the refresh token to."""
    provider = user.get("auth-provider") or {}
    if provider.get("name") != "oidc":
        return user
    paths = ssl.get_default_verify_paths()
    defaults = {"client-secret": "", "idp-certificate-authority": paths.cafile or paths.openssl_cafile}
    return user | {"auth-provider": provider | {"config": defaults | provider["config"]}}


def _impersonation(user: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The loader passes over these, which would leave a program with more rights than it was meant to have."""
    yield from (
        (f"Impersonate-{name}", user[key]) for key, name in (("as", "User"), ("as-uid", "Uid")) if user.get(key)
    )
    yield from (("Impersonate-Group", group) for group in user.get("as-groups") or ())
    for key, values in (user.get("as-user-extra") or {}).items():
        yield from ((f"Impersonate-Extra-{urllib.parse.quote(key, safe='')}", value) for value in values)


def _data(path: str | None) -> str | None:
    return base64.b64encode(documents.read_at_most(Path(path), MAX_BYTES)).decode() if path else None


@contextlib.contextmanager
def _raising_what_is_logged() -> Iterator[None]:
    """The loader only logs the failure of a plugin, and goes on without credentials."""
    failures: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.module == "kube_config":
            failures.append(record.getMessage())
        return record.module != "kube_config"

    logging.root.addFilter(keep)
    try:
        yield
    finally:
        logging.root.removeFilter(keep)
    if failures:
        raise ConfigException(f"its credential plugin failed ({failures[0]})")
