"""Where the resources that we use are in the API."""

from urllib.parse import quote

from kuryr_pool.model import API_VERSION

PODS = "/api/v1/pods"
NODES = "/api/v1/nodes"
SERVICES = "/api/v1/services"
EVENTS = "/api/v1/events"
NAMESPACES = "/api/v1/namespaces"
INVENTORIES = f"/apis/{API_VERSION}/portinventories"
ADDRESS_SETS = f"/apis/{API_VERSION}/addresssets"
PEER_SETS = f"/apis/{API_VERSION}/peersets"
NETWORK_PROFILES = f"/apis/{API_VERSION}/networkprofiles"
PORT_CLAIMS = f"/apis/{API_VERSION}/portclaims"
CONTROLLER_REQUESTS = f"/apis/{API_VERSION}/controllerrequests"
CONTROLLER_QUERIES = f"/apis/{API_VERSION}/controllerqueries"
POD_QUESTIONS = f"/apis/{API_VERSION}/podquestions"
POD_ANSWERS = f"/apis/{API_VERSION}/podanswers"
NETWORK_POLICIES = "/apis/networking.k8s.io/v1/networkpolicies"
SERVICE_RANGES = "/apis/networking.k8s.io/v1/servicecidrs"
NETWORK_ATTACHMENTS = "/apis/k8s.cni.cncf.io/v1/network-attachment-definitions"
KURYR_PORTS = "/apis/openstack.org/v1/kuryrports"
KURYR_NETWORKS = "/apis/openstack.org/v1/kuryrnetworks"
KURYR_NETS = "/apis/openstack.org/v1/kuryrnets"
TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
SELF_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
ADMISSION_POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
ADMISSION_BINDINGS = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"


def named(collection: str, name: str) -> str:
    return f"{collection}/{quote(name, safe='')}"


def pods(namespace: str) -> str:
    return f"{named(NAMESPACES, namespace)}/pods"


def pod(namespace: str, name: str) -> str:
    return named(pods(namespace), name)


def pod_status(namespace: str, name: str) -> str:
    """A write here can change the pod's annotations, but never its spec."""
    return f"{pod(namespace, name)}/status"


def port_claims(namespace: str) -> str:
    return named(f"/apis/{API_VERSION}/namespaces", namespace) + "/portclaims"


def stateful_set(namespace: str, name: str) -> str:
    return named(named("/apis/apps/v1/namespaces", namespace) + "/statefulsets", name)


def service(namespace: str, name: str) -> str:
    return named(f"{named(NAMESPACES, namespace)}/services", name)


def config_map(namespace: str, name: str) -> str:
    return named(f"{named(NAMESPACES, namespace)}/configmaps", name)


def endpoint_slices(namespace: str) -> str:
    return named("/apis/discovery.k8s.io/v1/namespaces", namespace) + "/endpointslices"


def network_policies(namespace: str) -> str:
    return named("/apis/networking.k8s.io/v1/namespaces", namespace) + "/networkpolicies"


def events(namespace: str) -> str:
    return f"{named(NAMESPACES, namespace)}/events"


def leases(namespace: str) -> str:
    return named("/apis/coordination.k8s.io/v1/namespaces", namespace) + "/leases"
