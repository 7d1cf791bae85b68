"""Make the connections that an Access describes: TLS, and the proxy."""

import ipaddress
import os
import ssl
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.kube.access import Access
from kuryr_pool.runtime.files import load_authority, load_certificate, service_url

_MAX_CONNECTIONS = 32


def connection_pool(access: Access) -> urllib3.PoolManager:
    """Reads the certificates now and never again. Raises ConfigError."""
    context = urllib3.util.create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if access.verify else ssl.CERT_NONE)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # kubectl accepts the CAs of older clusters
    if access.authority:
        load_authority(context, access.authority)
    elif access.verify and access.server.startswith("https://"):
        context.load_default_certs()
    if access.certificate:
        load_certificate(context, access.certificate, access.key)
    if not access.verify:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    options: dict[str, Any] = {"ssl_context": context, "cert_reqs": context.verify_mode, "maxsize": _MAX_CONNECTIONS}
    if access.server_name:
        options["server_hostname"] = access.server_name
    proxy, headers = _proxy(access)
    return urllib3.ProxyManager(proxy, proxy_headers=headers, **options) if proxy else urllib3.PoolManager(**options)


def _proxy(access: Access) -> tuple[str | None, dict[str, str] | None]:
    server = urlsplit(access.server)
    if access.proxy:
        key, url = access.proxy.key, access.proxy.read().decode()
    elif not _is_loopback(server.hostname or "") and (url := _proxy_of_environment(access.server, server.scheme)):
        key, url = f"${server.scheme.upper()}_PROXY", url if "://" in url else f"http://{url}"
    else:
        return None, None
    scheme, _, rest = url.partition("://")
    if scheme.lower().startswith("socks"):
        raise ConfigError(f"{key} is a SOCKS proxy, which is not supported: use an HTTP proxy, or forward a port")
    login, _, address = rest.rpartition("@")
    headers = urllib3.make_headers(proxy_basic_auth=unquote(login).encode().decode("latin-1")) if login else None
    return service_url(key, f"{scheme}://{address}"), headers


def _proxy_of_environment(server: str, scheme: str) -> str:
    if f"{scheme}_proxy" not in map(str.lower, os.environ):
        return ""
    from requests.utils import get_environ_proxies  # 3 MB, which most daemons can do without

    return str(get_environ_proxies(server).get(scheme, ""))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
