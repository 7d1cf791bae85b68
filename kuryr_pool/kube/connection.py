"""Find the API server and the credentials for it."""

import os
from pathlib import Path

import kubernetes.config
import yaml
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.shared import SERVICE_ACCOUNT_DIR, Kubernetes
from kuryr_pool.kube.client import KubeClient

_MAX_CONNECTIONS = 32


def connect(settings: Kubernetes, user_agent: str) -> KubeClient:
    """Return a client. Makes no request; raises ConfigError."""
    configuration = Configuration()
    configuration.connection_pool_maxsize = _MAX_CONNECTIONS
    api_root = settings.api_root or os.environ.get("K8S_API") or _address_in_pod()
    if api_root and not settings.kubeconfig:
        _use_options(configuration, api_root, settings)
    else:
        _use_kubeconfig(configuration, settings.kubeconfig)

    def headers() -> dict[str, str]:
        credentials = {auth["key"]: auth["value"] for auth in configuration.auth_settings().values()}
        return {"User-Agent": user_agent, **credentials}

    pool = RESTClientObject(configuration).pool_manager
    return KubeClient(pool, configuration.host.rstrip("/"), headers, settings.watch_connection_timeout)


def _address_in_pod() -> str | None:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        return None
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def _use_kubeconfig(configuration: Configuration, path: str) -> None:
    try:
        kubernetes.config.load_kube_config(
            path or os.environ.get("KUBECONFIG"), client_configuration=configuration, persist_config=False
        )
    except (kubernetes.config.ConfigException, OSError, yaml.YAMLError) as error:
        # A YAML error quotes the file, which holds secrets.
        cause = "it is not YAML" if isinstance(error, yaml.YAMLError) else error
        raise ConfigError(
            f"[kubernetes] kubeconfig cannot be used ({cause}): set it, [kubernetes] api_root or $KUBECONFIG"
        ) from None


def _use_options(configuration: Configuration, api_root: str, settings: Kubernetes) -> None:
    if not api_root.startswith(("https://", "http://")):
        raise ConfigError(f"[kubernetes] api_root = {api_root}: write it as https://HOST:PORT")
    configuration.host = api_root
    configuration.verify_ssl = settings.ssl_verify_server_crt
    beside_token = Path(settings.token_file).with_name("ca.crt") if settings.token_file else None
    if settings.ssl_verify_server_crt and settings.ssl_ca_crt_file:
        configuration.ssl_ca_cert = _existing("ssl_ca_crt_file", settings.ssl_ca_crt_file)
    elif settings.ssl_verify_server_crt and beside_token and beside_token.exists():
        configuration.ssl_ca_cert = str(beside_token)

    if settings.ssl_client_crt_file:
        configuration.cert_file = _existing("ssl_client_crt_file", settings.ssl_client_crt_file)
        if settings.ssl_client_key_file:
            configuration.key_file = _existing("ssl_client_key_file", settings.ssl_client_key_file)
        if settings.token_file.startswith(SERVICE_ACCOUNT_DIR):
            return
    if settings.token_file:
        token_file = Path(_existing("token_file", settings.token_file))

        def reread_token(target: Configuration) -> None:
            # Releases of the client differ in which of these they read.
            target.api_key = dict.fromkeys(("authorization", "BearerToken"), f"Bearer {token_file.read_text().strip()}")

        reread_token(configuration)
        configuration.refresh_api_key_hook = reread_token


def _existing(option: str, path: str) -> str:
    if not os.access(path, os.R_OK):
        raise ConfigError(f"[kubernetes] {option} = {path} cannot be read: correct the path, or leave it empty")
    return path
