"""The real kuryr-pool command and the real management API, over real sockets, in front of the simulation."""

import contextlib
import http.client
import io
import json
import os
import socket
from dataclasses import dataclass, replace
from http import HTTPStatus

from kuryr_pool.cli.main import main
from kuryr_pool.config.daemon import CniHealthServer
from kuryr_pool.controller.leader import TermLeader
from kuryr_pool.controller.self_service import question_server
from kuryr_pool.kube import paths
from kuryr_pool.management.protocol import MAX_REQUEST
from kuryr_pool.management.socket_api import SocketApi
from kuryr_pool.management.stored_requests import RESOURCES, RequestServer
from kuryr_pool.model.pod_question import QUESTION_POLICY
from kuryr_pool.runtime.server import Server, Site, listen_unix, on_thread_pool
from tests.support.kube_standin import Feed

POLICIES = (
    *("kuryr-pool-pod-annotation", "kuryr-pool-pod-status", "kuryr-pool-inventory-status", "kuryr-pool-net-admin"),
    QUESTION_POLICY,
)


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class _Terminal(io.StringIO):
    def isatty(self):
        return True


class Managed:
    """The world runs while the command waits. `transport` is "socket" or "kubernetes"."""

    def __init__(self, world, folder, monkeypatch):
        self.world = world
        self.transport = "socket"
        self.user = "ann"
        self.while_waiting = lambda: None
        self.socket, self.config = str(folder / "manage.sock"), folder / "kuryr.conf"
        self.kubeconfig, self.clouds = folder / "kubeconfig", folder / "clouds.yaml"
        self._monkeypatch = monkeypatch
        # The simulated nodes' addresses are nobody's: nothing may be sent to them.
        world.settings = replace(world.settings, cni_health_server=CniHealthServer(port=0))
        self.write_config()
        for name in [
            name for name in os.environ if name.startswith(("OS_", "KUBE", "K8S_")) or "proxy" in name.lower()
        ]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(folder))
        monkeypatch.setenv("KURYR_CONFIG_FILE", str(self.config))
        for collection in (paths.ADMISSION_POLICIES, paths.ADMISSION_BINDINGS):
            for name in POLICIES:
                world.kube.admin(
                    "POST", collection, {"metadata": {"name": name}, "spec": {"validationActions": ["Deny"]}}
                )

    def write_config(self, more=""):
        self.config.write_text(f"[pool_manager]\nsock_file = {self.socket}\n[cni_health_server]\nport = 0\n{more}")

    def start(self, **options):
        """Start a leader, in place of any other, with its request servers."""
        self.world.start(**options)
        leader = self.world.leader
        leader.term.serving = True
        servers = [RequestServer(TermLeader(leader.term), resource, self.world.clock) for resource in RESOURCES]
        questions = question_server(leader.term, self.world.clock)
        leader.term.queues += [*(server.queue for server in servers), *questions.queues]
        for informer in (*(server.requests for server in servers), *questions.informers):
            feed = Feed(self.world.kube, informer)
            leader.feeds[feed.resource] = feed
            feed.relist()

    def run(self, *words, typed="", terminal=False):
        """Run the command in this process."""
        stream = _Terminal if terminal else io.StringIO
        out, err = io.StringIO(), stream()
        route = ["--kubeconfig", self.kubeconfig] if self.transport == "kubernetes" else []
        self._monkeypatch.setattr("sys.stdin", stream(typed))
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                status = main([str(word) for word in (*route, *words)])
            except SystemExit as end:
                status = end.code
        return Outcome(status, out.getvalue(), err.getvalue())

    def ask(self, *words):
        """The JSON of a command that must succeed."""
        outcome = self.run(*words, "-o", "json")
        assert outcome.status == 0, outcome
        return outcome.json

    def exchange(self, method, target, body=b""):
        """The status and text that the socket answers."""
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(self.socket)
            connection.request(method, target, body if isinstance(body, bytes) else json.dumps(body))
            response = connection.getresponse()
            return response.status, response.read().decode()

    @contextlib.contextmanager
    def serving(self):
        kube, neutron = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
        kube_url, neutron_url = (f"http://127.0.0.1:{one.getsockname()[1]}" for one in (kube, neutron))
        context = {"name": "c", "context": {"cluster": "c", "user": "c"}}
        clusters = [{"name": "c", "cluster": {"server": kube_url}}]
        users = [{"name": "c", "user": {"token": "none"}}]
        self.kubeconfig.write_text(
            json.dumps({"clusters": clusters, "users": users, "contexts": [context], "current-context": "c"})
        )
        self.clouds.write_text(
            json.dumps({"clouds": {"test": {"auth_type": "none", "auth": {"endpoint": neutron_url}}}})
        )
        api = SocketApi(lambda: self.world.leader and TermLeader(self.world.leader.term), self._pass)
        management = Site(listen_unix(self.socket, "socket"), on_thread_pool(api.application(), MAX_REQUEST))
        standins = [Site(kube, on_thread_pool(self._kubernetes)), Site(neutron, on_thread_pool(self.world.neutron))]
        server = Server([management, *standins], threads=2)
        server.start()
        try:
            yield self
        finally:
            server.stop()

    def _pass(self, seconds):
        self.while_waiting()
        self.world.run(seconds)

    def _kubernetes(self, environ, start_response):
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        if path == paths.SELF_REVIEWS:
            start_response("201 Created", [])
            return [json.dumps({"status": {"userInfo": {"username": self.user}}}).encode()]
        awaited = (paths.POD_ANSWERS, *(resource.path for resource in RESOURCES))
        if method == "GET" and path.startswith(tuple(f"{collection}/" for collection in awaited)):
            self._pass(5)
        url, headers = f"{path}?{environ.get('QUERY_STRING', '')}", {"Content-Type": environ["CONTENT_TYPE"]}
        answer = self.world.kube.urlopen(method, url, environ["wsgi.input"].read(), headers)
        start_response(
            f"{answer.status} {HTTPStatus(answer.status).phrase}", [("Content-Length", str(len(answer.data)))]
        )
        return [answer.data]
