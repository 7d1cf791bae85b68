"""Which subnets a pod's main interface is on."""

from kuryr_pool.drivers.contracts import SubnetsDriver
from kuryr_pool.model.cluster import Namespace
from kuryr_pool.model.trouble import NotYetError, TroubleError


class DefaultSubnets(SubnetsDriver):
    def subnets(self, namespace: Namespace) -> tuple[str, ...]:
        return self.context.settings.neutron_defaults.subnets


class NamespaceSubnets(SubnetsDriver):
    per_namespace = True

    def subnets(self, namespace: Namespace) -> tuple[str, ...]:
        subnets = self.context.namespace_subnets.get(namespace.uid)
        if subnets is None and (trouble := self.context.namespace_troubles.get(namespace.uid)):
            raise TroubleError(trouble.reason, str(trouble))
        if subnets is None:
            raise NotYetError(f"the network of namespace {namespace.name} is being made")
        return subnets
