"""A CNI call as the shim passes it on: the CNI_ variables, and the configuration as `config_kuryr`."""

import json
import re
from dataclasses import dataclass

from kuryr_pool.daemon.errors import CniError, Code
from kuryr_pool.daemon.names import NAME, VERSIONS, PodName, Sandbox
from kuryr_pool.model.annotation import link_name
from kuryr_pool.model.reading import FormatError, Json, read, read_each, table

MAX_BODY = 1 << 20
_FIRST_VERSION = {"CHECK": "0.4.0", "GC": "1.1.0", "STATUS": "1.1.0"}
_VALID_ATTACHMENTS = "cni.dev/valid-attachments"
_CONTAINER_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")
_PATH = re.compile(r"/[ -~]{1,1023}")


@dataclass(frozen=True, slots=True)
class Request:
    """Each verb reads only the parts that it needs, and a part raises CniError if it is wrong."""

    variables: Json
    config: Json

    @classmethod
    def parse(cls, body: bytes) -> "Request":
        variables = _document(body, "the request")
        config = variables.get("config_kuryr")
        return cls(variables, config if isinstance(config, dict) else _document(config, "the network configuration"))

    @property
    def version(self) -> str:
        """The version to answer in."""
        asked = self.config.get("cniVersion")
        return asked if isinstance(asked, str) and asked in VERSIONS else VERSIONS[-1]

    def require_version(self, command: str) -> None:
        asked = self.config.get("cniVersion")
        usable = VERSIONS[VERSIONS.index(_FIRST_VERSION.get(command, VERSIONS[0])) :]
        if asked not in usable:
            raise CniError(
                Code.INCOMPATIBLE_VERSION, f"{command} needs cniVersion {' or '.join(usable)}, not {asked!r:.40}"
            )

    @property
    def network(self) -> str:
        name = self.config.get("name")
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise CniError(Code.BAD_CONFIGURATION, "the network configuration needs a name")
        return name

    @property
    def sandbox(self) -> Sandbox:
        container_id = _checked("CNI_CONTAINERID", self.variables.get("CNI_CONTAINERID"), _CONTAINER_ID)
        try:
            return Sandbox(container_id, link_name(self.variables.get("CNI_IFNAME")))
        except FormatError as error:
            raise CniError(Code.BAD_VARIABLE, f"CNI_IFNAME is wrong: {error}") from None

    @property
    def netns(self) -> str:
        return _checked("CNI_NETNS", self.variables.get("CNI_NETNS"), _PATH)

    @property
    def pod(self) -> PodName:
        text = self.variables.get("CNI_ARGS")
        pairs = [pair.partition("=") for pair in text.split(";")] if isinstance(text, str) else []
        values = {key.strip(): value.strip() for key, _, value in pairs}
        namespace = _checked("K8S_POD_NAMESPACE in CNI_ARGS", values.get("K8S_POD_NAMESPACE"), NAME)
        name = _checked("K8S_POD_NAME in CNI_ARGS", values.get("K8S_POD_NAME"), NAME)
        uid = values.get("K8S_POD_UID", "")
        return PodName(namespace, name, uid and _checked("K8S_POD_UID in CNI_ARGS", uid, NAME))

    @property
    def previous_result(self) -> Json:
        """What earlier plugins have made or, for CHECK, the whole chain."""
        try:
            result = read(self.config, "prevResult", dict, {})
            lists = {key: list(read_each(result, key, table)) for key in ("interfaces", "ips", "routes")}
        except FormatError as error:
            raise CniError(Code.UNDECODABLE, f"prevResult is wrong: {error}") from None
        return result | lists

    @property
    def valid_attachments(self) -> set[Sandbox]:
        # An empty list arrives as null. A missing one must not pass for empty: that would cut every pod.
        if _VALID_ATTACHMENTS not in self.config:
            raise CniError(Code.BAD_CONFIGURATION, f"GC needs {_VALID_ATTACHMENTS}")
        try:
            entries = read_each(self.config, _VALID_ATTACHMENTS, table)
            return {Sandbox(read(entry, "containerID", str), read(entry, "ifname", str)) for entry in entries}
        except FormatError as error:
            raise CniError(Code.BAD_CONFIGURATION, f"{_VALID_ATTACHMENTS} is wrong: {error}") from None


def _document(text: object, what: str) -> Json:
    if isinstance(text, str | bytes):
        try:
            return table(json.loads(text))
        except (ValueError, RecursionError):
            pass
    raise CniError(Code.UNDECODABLE, f"{what} is not a JSON object")


def _checked(name: str, value: object, form: re.Pattern[str]) -> str:
    if not value:
        raise CniError(Code.BAD_VARIABLE, f"{name} is missing")
    if not isinstance(value, str) or not form.fullmatch(value):
        raise CniError(Code.BAD_VARIABLE, f"{name} cannot be {value!r:.80}")
    return value
