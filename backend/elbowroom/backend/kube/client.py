"""A client of the Kubernetes API, and its failures in an operator's words."""

import ssl
from pathlib import Path

import httpx2
import lightkube
import yaml
from lightkube.config.kubeconfig import SingleConfig

from elbowroom.v1.errors import ElbowroomError

# What any call can raise: a refusal (lightkube.ApiError), the network, or a credential that cannot be had.
API_ERRORS = (httpx2.HTTPError, lightkube.ConfigError, OSError)


def load_config(kubeconfig: Path | None) -> SingleConfig:
    """The current context of a kubeconfig file or, with None, the pod's own ServiceAccount."""
    if kubeconfig is None:
        try:
            config = lightkube.KubeConfig.from_service_account().get()
        except (lightkube.ConfigError, KeyError, OSError) as error:
            raise ElbowroomError(
                "this is not a pod with a ServiceAccount token: mount one, or use --kubeconfig in place of --in-cluster"
            ) from error
    else:
        try:
            config = lightkube.KubeConfig.from_file(kubeconfig).get()
        except (lightkube.ConfigError, OSError) as error:
            raise _unusable(kubeconfig, str(error)) from error
        except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
            # The parser's own message quotes the file, which holds secrets.
            raise _unusable(kubeconfig, "it is not a whole kubeconfig file") from error
    if config is None or config.user is None:
        raise _unusable(kubeconfig, "its current context names no user")
    return config


def connect(kubeconfig: Path | None) -> lightkube.AsyncClient:
    """Makes no call yet, so an API server that is down delays nothing."""
    config = load_config(kubeconfig)
    try:
        return lightkube.AsyncClient(config, field_manager="elbowroom")
    except (lightkube.ConfigError, httpx2.InvalidURL, ssl.SSLError, OSError, ValueError) as error:
        raise _unusable(kubeconfig, f"its address, certificates or user cannot be loaded ({error})") from error


def describe(error: BaseException) -> str:
    """One of API_ERRORS, as part of a line."""
    if isinstance(error, lightkube.ApiError):
        return f"{error.status.message or error.status.reason} ({error.status.code})"
    if isinstance(error, httpx2.TimeoutException | TimeoutError):
        return "the API server did not answer in time"
    return str(error) or type(error).__name__


def _unusable(kubeconfig: Path | None, cause: str) -> ElbowroomError:
    return ElbowroomError(f"cannot use {kubeconfig or 'the ServiceAccount'}: {cause}; try it with 'kubectl get nodes'")
