"""Where the lab keeps things. Nothing is in the checkout, so any checkout can drive the one lab."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
CHECKOUT = PACKAGE.parents[2]
CHECKOUT_VENV = CHECKOUT / ".venv"
HOME = Path(os.environ.get("KURYR_LAB_HOME") or "/opt/kuryr-lab").resolve()

# Kept from one run to the next.
SOFTWARE = HOME / "software"
BIN = SOFTWARE / "bin"
CONDA = SOFTWARE / "conda"
OPENSTACK = SOFTWARE / "openstack"
DATABASES = SOFTWARE / "databases"
EMULATOR = SOFTWARE / "emulator"
GUEST_KERNEL = SOFTWARE / "guest-kernel"
GUEST_SYSTEMD = SOFTWARE / "guest-systemd"
OLD_KURYR = SOFTWARE / "old-kuryr"
RELEASES = SOFTWARE / "releases"
RESULTS = HOME / "results"

# Made afresh by every `lab up`. Labs with different names can run side by side.
NAME_VARIABLE = "KURYR_LAB_NAME"
RUN = HOME / (f"run-{name}" if (name := os.environ.get(NAME_VARIABLE)) else "run")
ETC = RUN / "etc"
HOSTS = RUN / "hosts"
LOGS = RUN / "logs"
STATE = RUN / "state.json"
RELEASES_IN_USE = RUN / "releases.json"
BACKEND = RUN / "backend"
IPV6_ONLY = RUN / "ipv6-only"
KUBECONFIG = ETC / "kubeconfig"
CLOUDS = ETC / "clouds.yaml"
CERTIFICATE = ETC / "cluster.crt"
ADMIN_TOKEN = ETC / "admin.token"
KURYR_CONF = ETC / "kuryr.conf"
AUDIT_LOG = LOGS / "kube-audit.log"
NEUTRON_ACCESS_LOG = LOGS / "neutron-access.log"

# On every node.
CONFLIST = "/etc/cni/net.d/10-kuryr.conflist"
STATIC_PODS = "/var/lib/kubelet/manifests"

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
