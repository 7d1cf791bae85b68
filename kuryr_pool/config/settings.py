"""The whole configuration, frozen. Each field is a section of kuryr.conf."""

from dataclasses import dataclass, field

from kuryr_pool.config import controller, daemon, direct, shared
from kuryr_pool.config.history import History


@dataclass(frozen=True)
class Settings:
    kubernetes: shared.Kubernetes = field(default_factory=shared.Kubernetes)
    neutron: controller.Neutron = field(default_factory=controller.Neutron)
    neutron_defaults: controller.NeutronDefaults = field(default_factory=controller.NeutronDefaults)
    vif_pool: controller.VifPool = field(default_factory=controller.VifPool)
    pod_vif_nested: controller.PodVifNested = field(default_factory=controller.PodVifNested)
    namespace_subnet: controller.NamespaceSubnet = field(default_factory=controller.NamespaceSubnet)
    namespace_annotations: controller.NamespaceAnnotations = field(default_factory=controller.NamespaceAnnotations)
    multi_vif: controller.MultiVif = field(default_factory=controller.MultiVif)
    services: controller.Services = field(default_factory=controller.Services)
    network_policy: shared.NetworkPolicy = field(default_factory=shared.NetworkPolicy)
    history: History = field(default_factory=History)
    pool_manager: controller.PoolManager = field(default_factory=controller.PoolManager)
    health_server: controller.HealthServer = field(default_factory=controller.HealthServer)
    cni_daemon: daemon.CniDaemon = field(default_factory=daemon.CniDaemon)
    binding: daemon.Binding = field(default_factory=daemon.Binding)
    cni_health_server: daemon.CniHealthServer = field(default_factory=daemon.CniHealthServer)
    direct_call: direct.DirectCall = field(default_factory=direct.DirectCall)
    prometheus_exporter: shared.PrometheusExporter = field(default_factory=shared.PrometheusExporter)
