"""A small Kubernetes API server in memory, behind the real KubeClient. It passes the same contract as the real one.

It serves no watch. A Feed hands its changes to an Informer, when and as late as a test likes.
"""

import collections
import functools
import io
import json
import random
import time
import uuid
from datetime import UTC, datetime
from urllib.parse import parse_qs, unquote, urlsplit

import urllib3

from kuryr_pool.kube.client import JSON_PATCH, KubeClient
from tests.support.fault_rules import Answer, Call, Faults, ReplyLostError
from tests.support.kube_standin_patches import PatchError, json_patch, merge_patch

_MOST_ANNOTATIONS = 256 * 1024
_WITH_STATUS = {
    "pods",
    "nodes",
    "namespaces",
    "portinventories",
    "controllerrequests",
    "controllerqueries",
    "networkprofiles",
    "portclaims",
}


class StatusError(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.document = {"kind": "Status", "status": "Failure", "code": code, "message": message}


class KubeStandIn:
    """`client` is the product's way in, through `faults`. `admin` is the test's, and passes none."""

    def __init__(self, wall_clock=time.time):
        self.faults = Faults()
        self.client = KubeClient(self, "http://kubernetes.invalid", dict, connect_timeout=1)
        self.flawless_client = KubeClient(_Flawless(self), "http://kubernetes.invalid", dict, connect_timeout=1)
        self.objects = collections.defaultdict(dict)  # resource: {(namespace, name): object}; never changed in place
        self.history = collections.defaultdict(list)  # resource: [(event, object)]
        self.absent = set()  # resources that this cluster does not serve
        self._wall_clock = wall_clock
        self.version = 0
        self._random = random.Random(1)

    def admin(self, method, path, body=None, content_type="application/merge-patch+json"):
        """Return the answer's document, which must not be changed. Raises StatusError."""
        return self._route(Call(method, path, {}, body), content_type)

    def snapshot(self):
        return self.version, {resource: dict(objects) for resource, objects in self.objects.items()}

    def restore(self, snapshot):
        """Go back in time. As with the real server, an open watch stays silent until its version is passed."""
        self.version, saved = snapshot
        for resource, objects in self.objects.items():
            objects.clear()
            objects.update(saved.get(resource, {}))

    def urlopen(self, method, url, body, headers, faults=None, **_):
        """The one method of urllib3's pool that KubeClient uses."""
        target = urlsplit(url)
        call = Call(method, target.path, parse_qs(target.query), json.loads(body or "null"))

        def work():
            try:
                return Answer(201 if method == "POST" else 200, self._route(call, headers["Content-Type"]))
            except StatusError as error:
                return Answer(error.document["code"], error.document)

        try:
            answer = (faults or self.faults).run(call, work)
        except ReplyLostError:
            raise urllib3.exceptions.ProtocolError("Connection aborted.") from None
        return urllib3.HTTPResponse(io.BytesIO(answer.data), answer.headers, answer.status, preload_content=False)

    def _route(self, call, content_type):
        namespace, resource, name, part = locate(call.path)
        if resource in self.absent:
            raise StatusError(404, "the server could not find the requested resource")
        if name is None:
            if call.method == "POST":
                return self._create(resource, namespace, call.body)
            return self._list(resource, namespace, call.query)
        old = self.objects[resource].get((namespace, name))
        if old is None:
            raise StatusError(404, f'{resource} "{name}" not found')
        if call.method == "GET":
            return old
        if call.method == "DELETE":
            _require(old, (call.body or {}).get("preconditions", {}), "uid", "resourceVersion")
            return old if (call.body or {}).get("dryRun") else self._delete(resource, old)
        if call.method == "PUT":
            if (
                resource in ("portinventories", "addresssets", "peersets")
                and "resourceVersion" not in call.body["metadata"]
            ):
                raise StatusError(422, "metadata.resourceVersion: must be specified for an update")
            _require(old, call.body["metadata"], "uid")
            return self._update(resource, old, call.body, part)
        try:
            patched = (json_patch if content_type == JSON_PATCH else merge_patch)(old, call.body)
        except PatchError:
            raise StatusError(422, "the server rejected our request due to an error in our request") from None
        if patched["metadata"]["uid"] != old["metadata"]["uid"]:
            raise StatusError(422, "metadata.uid: field is immutable")
        annotations = patched["metadata"].get("annotations") or {}
        if sum(len(key) + len(value) for key, value in annotations.items()) > _MOST_ANNOTATIONS:
            raise StatusError(422, f"metadata.annotations: Too long: may not be more than {_MOST_ANNOTATIONS} bytes")
        return patched if "dryRun" in call.query else self._update(resource, old, patched, part)

    def _list(self, resource, namespace, query):
        after = tuple(json.loads(query.get("continue", ["[]"])[0]))
        found = [
            (key, item)
            for key, item in sorted(self.objects[resource].items())
            if namespace in ("", key[0]) and key > after and selects(query.get("fieldSelector", [""])[0], item)
        ]
        limit = int(query.get("limit", [len(found)])[0])
        more = {"continue": json.dumps(found[limit - 1][0])} if len(found) > limit else {}
        return {"metadata": {"resourceVersion": str(self.version), **more}, "items": [one for _, one in found[:limit]]}

    def _create(self, resource, namespace, given):
        uid = str(uuid.UUID(int=self._random.getrandbits(128), version=4))
        name = given["metadata"].get("name") or given["metadata"]["generateName"] + uid[:5]
        if namespace:
            home = self.admin("GET", f"/api/v1/namespaces/{namespace}")
            if "deletionTimestamp" in home["metadata"]:
                raise StatusError(403, f"unable to create new content in {namespace} because it is being terminated")
        if (namespace, name) in self.objects[resource]:
            raise StatusError(409, f'{resource} "{name}" already exists')
        metadata = given["metadata"] | {"name": name, "uid": uid, "creationTimestamp": self._now()}
        new = given | {"metadata": metadata | ({"namespace": namespace} if namespace else {})}
        if resource in _WITH_STATUS - {"nodes"}:
            new.pop("status", None)
        return self._commit(resource, "ADDED", new)

    def _update(self, resource, old, new, part):
        _require(old, new["metadata"], "resourceVersion")
        if part == "status" and resource == "pods":
            owners = {"ownerReferences": old["metadata"].get("ownerReferences")}
            new = old | {"metadata": new["metadata"] | owners} | _pick(new, "status")
        elif part == "status":
            new = old | {"status": new.get("status", {})}
        elif resource in _WITH_STATUS:
            new = {key: value for key, value in new.items() if key != "status"} | _pick(old, "status")
        kept = _pick(old["metadata"], "uid", "namespace", "resourceVersion", "creationTimestamp", "deletionTimestamp")
        new = new | {"metadata": {key: value for key, value in new["metadata"].items() if value} | kept}
        if new == old:
            return old
        finalized = "deletionTimestamp" in kept and "finalizers" not in new["metadata"]
        return self._commit(resource, "DELETED" if finalized else "MODIFIED", new)

    def _delete(self, resource, old):
        if not old["metadata"].get("finalizers"):
            return self._commit(resource, "DELETED", old)
        marked = old | {"metadata": {"deletionTimestamp": self._now()} | old["metadata"]}
        return self._commit(resource, "MODIFIED", marked)

    def _commit(self, resource, event, new):
        self.version += 1
        new = new | {"metadata": new["metadata"] | {"resourceVersion": str(self.version)}}
        key = new["metadata"].get("namespace", ""), new["metadata"]["name"]
        self.objects[resource][key] = new
        if event == "DELETED":
            del self.objects[resource][key]
        self.history[resource].append((event, new))
        return new

    def _now(self):
        return datetime.fromtimestamp(self._wall_clock(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class _Flawless:
    def __init__(self, server):
        self.urlopen = functools.partial(server.urlopen, faults=Faults())


class Feed:
    """Stands for an Informer's thread and its watch."""

    def __init__(self, server, informer):
        self.paused = False
        self.resource = locate(informer._path)[1]
        self._history = server.history[self.resource]
        self._informer = informer
        self._selector = informer._query.get("fieldSelector", "")
        self._position = len(self._history)
        self._version = 0

    @property
    def behind(self):
        return len(self._history) - self._position

    def relist(self):
        """Skip the events not yet delivered, as after a 410."""
        position = len(self._history)
        self._version = int(self._informer.refresh())
        self._informer._outdated.clear()
        self._position = position

    def follow(self):
        """Do what the thread would do next: list if the informer was told to, and else deliver."""
        return self.relist() if self._informer._outdated.is_set() else self.deliver()

    def deliver(self, most=None):
        """Hand over the oldest events, and return whether there were any."""
        events = self._history[self._position :][:most]
        for event, document in events:
            self._position += 1
            if (version := int(document["metadata"]["resourceVersion"])) > self._version:
                self._version = version
                self._informer.apply(event if selects(self._selector, document) else "DELETED", document)
        return bool(events)


def selects(selector, document):
    for term in filter(None, selector.split(",")):
        field, _, wanted = term.replace("==", "=").partition("=")
        value = document
        for step in field.removesuffix("!").split("."):
            value = (value or {}).get(step)
        value = json.dumps(bool(value)) if wanted in ("true", "false") else value or ""
        if (value == wanted) == field.endswith("!"):
            return False
    return True


def locate(path):
    """Return a path's namespace, resource, name and subresource."""
    steps = [unquote(step) for step in path.split("/")[3 if path.startswith("/api/") else 4 :]]
    if not (steps[0] == "namespaces" and len(steps) > 2 and steps[2] != "status"):
        steps = ["namespaces", "", *steps]
    return (*steps[1:], None, None)[:4]


def _require(old, wanted, *fields):
    for field in fields:
        if wanted.get(field, old["metadata"][field]) != old["metadata"][field]:
            raise StatusError(409, "the object has been modified; please apply your changes to the latest version")


def _pick(document, *keys):
    return {key: document[key] for key in keys if key in document}
