"""The cluster's id, which marks its resources in Neutron. The inventories store it, so that no change loses them."""

import logging

from kuryr_pool.config.declaring import ConfigError
from kuryr_pool.config.settings import Settings
from kuryr_pool.kube import paths
from kuryr_pool.kube.client import KubeClient, KubeError

LOG = logging.getLogger(__name__)

_FEW = {"limit": "20"}  # the first inventory nearly always tells


def cluster_id(settings: Settings, kube: KubeClient, installed: bool = True) -> str:
    """Raises KubeError. Until kuryr-pool is installed, the cluster does not know the inventories' kind."""
    stored, configured = _stored_id(kube) if installed else None, settings.kubernetes.cluster_id
    if stored and configured not in ("", stored):
        LOG.error("Going on with the stored id. %s", _changed(configured, stored))
    return stored or configured or kube.request("GET", paths.named(paths.NAMESPACES, "kube-system"))["metadata"]["uid"]


def refuse_a_changed_id(settings: Settings, kube: KubeClient) -> None:
    """Raises ConfigError. If the API server cannot tell now, `cluster_id` keeps the stored one."""
    configured = settings.kubernetes.cluster_id
    try:
        stored = _stored_id(kube) if configured else None
    except KubeError as error:
        LOG.warning("Starting without checking the cluster's id: %s", error)
        return
    if stored and stored != configured:
        raise ConfigError(_changed(configured, stored))


def _stored_id(kube: KubeClient) -> str | None:
    for inventory in kube.items(paths.INVENTORIES, _FEW):
        spec = inventory.get("spec") or {}
        purged = spec.get("draining") and not any(spec.get(part) for part in ("ports", "gateway", "retired"))
        if isinstance(stored := spec.get("clusterID"), str) and stored and not purged:
            return stored
    return None


def _changed(configured: str, stored: str) -> str:
    return (
        f"[kubernetes] cluster_id = {configured} would lose this cluster's ports, which are marked {stored}: set it "
        "to that or leave it empty; it can change only after kuryr-pool purge"
    )
