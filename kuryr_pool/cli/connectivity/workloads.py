"""The pods, Services and policy of one trial. They need only busybox, and fit the restricted Pod Security level."""

from collections.abc import Sequence
from dataclasses import dataclass

from kuryr_pool.model import API_GROUP
from kuryr_pool.model.reading import Json

TRIAL_LABEL = f"{API_GROUP}/connectivity"
PORT = 8080
LARGE_FILE = "large"
SERVER, GUARDED, CLIENT = "server", "guarded", "client"
LIFETIME = 600  # seconds, should the command be killed
_ROLE_LABEL, _NAME_LABEL = f"{API_GROUP}/role", f"{API_GROUP}/name"

_SERVING = f"""
trap exit TERM
echo ok >/srv/index.html && head -c 262144 /dev/zero >/srv/{LARGE_FILE} && httpd -p {PORT} -h /srv || exit
sleep {LIFETIME} & wait
"""
# The verdicts travel in the pod's status, which needs no way from the API server to the node.
_CALLING = """
trap exit TERM
call() {
  deadline=$(( $(date +%s) + $4 ))
  while said=$(timeout 4 wget -O /dev/null "$2" 2>&1; echo "exit=$?"); do
    case $said in *"$3"*) echo "$1 yes"; return; esac
    [ "$(date +%s)" -lt $deadline ] || break
    sleep 0.3
  done
  echo "$1 no $(echo "$said" | grep ^wget: | cut -c7-120 | tail -1)"
}
while [ $# -gt 0 ]; do call "$1" "$2" "$3" "$4" >>/dev/termination-log & shift 4; done
wait
"""


@dataclass(frozen=True)
class Call:
    """A client fetches the URL until wget's output has the text, or its patience ends."""

    url: str
    text: str = "exit=0"
    patience: int = 8  # seconds; kube-proxy needs some


def url(host: object, port: int = PORT, path: str = "") -> str:
    return f"http://[{host}]:{port}/{path}" if ":" in str(host) else f"http://{host}:{port}/{path}"


def verdicts(message: str) -> dict[int, tuple[bool, str]]:
    """Read a client's last words: by a call's position, whether it succeeded, and else wget's complaint."""
    lines = (f"{line} ".split(" ", 2) for line in message.splitlines())
    return {int(one[0]): (one[1] == "yes", one[2].strip()) for one in lines if len(one) == 3 and one[0].isdecimal()}


@dataclass(frozen=True)
class Workloads:
    trial: str  # its id
    image: str

    def name(self, role: str, number: int) -> str:
        return f"connectivity-{self.trial}-{role}-{number}"

    def server(self, role: str, number: int, node: str) -> Json:
        probe = {"httpGet": {"port": PORT}, "periodSeconds": 1, "timeoutSeconds": 3}
        mounts = [{"name": "files", "mountPath": "/srv"}]
        container = {"command": ["sh", "-c", _SERVING], "readinessProbe": probe, "volumeMounts": mounts}
        return self._pod(role, number, node, container, volumes=[{"name": "files", "emptyDir": {}}])

    def client(self, number: int, node: str, calls: Sequence[Call]) -> Json:
        words = [str(word) for at, call in enumerate(calls) for word in (at, call.url, call.text, call.patience)]
        return self._pod(CLIENT, number, node, {"command": ["sh", "-c", _CALLING, "sh", *words]})

    def service(self, number: int, dual_stack: bool = False) -> Json:
        name = self.name(SERVER, number)
        spec = {"type": "NodePort", "selector": {_NAME_LABEL: name}, "ports": [{"port": PORT}]}
        more = {"publishNotReadyAddresses": True, **({"ipFamilyPolicy": "PreferDualStack"} if dual_stack else {})}
        return {"metadata": self._metadata(name + "-dual" * dual_stack), "spec": spec | more}

    def policy(self) -> Json:
        spec = {"podSelector": {"matchLabels": {TRIAL_LABEL: self.trial, _ROLE_LABEL: GUARDED}}}
        return {"metadata": self._metadata(self.name(GUARDED, 0)), "spec": spec | {"policyTypes": ["Ingress"]}}

    def _metadata(self, name: str, **labels: str) -> Json:
        return {"name": name, "labels": {TRIAL_LABEL: self.trial, **labels}}

    def _pod(self, role: str, number: int, node: str, container: Json, **more: object) -> Json:
        name, size = self.name(role, number), {"cpu": "10m", "memory": "16Mi"}
        common = {
            "name": role,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "resources": {"requests": size, "limits": {"cpu": "500m", "memory": "64Mi"}},
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        spec = {
            "nodeName": node,
            "containers": [common | container],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": LIFETIME,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "tolerations": [{"operator": "Exists"}],
            "securityContext": {"runAsNonRoot": True, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
        }
        metadata = self._metadata(name, **{_ROLE_LABEL: role, _NAME_LABEL: name})
        # A mesh's sidecar would make the calls its own.
        annotations = {"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"}
        return {"metadata": metadata | {"annotations": annotations}, "spec": spec | more}
