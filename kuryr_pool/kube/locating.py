"""Find the API server and the credentials that [kubernetes] names. Everything raises ConfigError."""

import os

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.shared import SERVICE_ACCOUNT_DIR, Kubernetes
from kuryr_pool.kube.access import Access
from kuryr_pool.kube.kubeconfig import Kubeconfig
from kuryr_pool.runtime.files import Content, service_url


def locate(settings: Kubernetes) -> Access:
    if settings.kubeconfig:
        return _named_kubeconfig(settings).access()
    if server := configured_server(settings):
        return _from_options(server, settings)
    if kubeconfig := Kubeconfig.of_user():
        return kubeconfig.access()
    raise ConfigError("[kubernetes] kubeconfig is missing: set it, [kubernetes] api_root or $KUBECONFIG")


def configured_server(settings: Kubernetes) -> str | None:
    """Return the server, unless that is left to the kubeconfig of whoever runs the program."""
    if settings.kubeconfig:
        return _named_kubeconfig(settings).server
    if settings.api_root:
        return service_url("[kubernetes] api_root", settings.api_root)
    if url := os.environ.get("K8S_API"):
        return service_url("$K8S_API", url)
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        return None
    return service_url(
        "$KUBERNETES_SERVICE_HOST", f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    )


def _named_kubeconfig(settings: Kubernetes) -> Kubeconfig:
    return Kubeconfig([os.path.expanduser(settings.kubeconfig)], "[kubernetes] kubeconfig")


def _from_options(server: str, settings: Kubernetes) -> Access:
    def file(option: str) -> Content | None:
        path = getattr(settings, option)
        return Content(f"[kubernetes] {option}", path) if path else None

    authority, certificate, token = file("ssl_ca_crt_file"), file("ssl_client_crt_file"), file("token_file")
    if token and not authority and os.path.exists(beside := os.path.join(os.path.dirname(token.path), "ca.crt")):
        authority = Content("ca.crt beside [kubernetes] token_file", beside)
    return Access(
        server,
        verify=settings.ssl_verify_server_crt,
        authority=authority if settings.ssl_verify_server_crt else None,
        certificate=certificate,
        key=file("ssl_client_key_file"),
        token=None if certificate and settings.token_file.startswith(SERVICE_ACCOUNT_DIR) else token,
    )
