"""Which subnets a pod's main interface is on."""

from kuryr_pool.drivers.contracts import Context, SubnetsDriver
from kuryr_pool.model.cluster import Namespace
from kuryr_pool.model.trouble import NotYetError, TroubleError


class DefaultSubnets(SubnetsDriver):
    def subnets(self, namespace: Namespace) -> tuple[str, ...]:
        return self.context.settings.neutron_defaults.subnets


class NamespaceSubnets(SubnetsDriver):
    per_namespace = True

    def subnets(self, namespace: Namespace) -> tuple[str, ...]:
        return made_subnets(self.context, namespace)


def made_subnets(context: Context, namespace: Namespace, subnet_pool: str = "") -> tuple[str, ...]:
    subnets = context.namespace_subnets.get(key := (namespace.uid, subnet_pool))
    if subnets is None and (trouble := context.namespace_troubles.get(key)):
        raise TroubleError(trouble.reason, str(trouble))
    if subnets is None:
        raise NotYetError(f"the network of namespace {namespace.name} is being made")
    return subnets
