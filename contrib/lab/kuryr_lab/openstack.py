"""Keystone, Neutron and their database."""

import secrets
import shutil
import subprocess
import time
from pathlib import Path

from . import addresses, paths
from .backend import Backend
from .files import write_ini
from .hosts import CONTROL
from .ovn import Ovn
from .services import Service, answers
from .tasks import Word, run, together, wait_for

REGION = "RegionOne"
_SOCKET = Path("/run/mariadb.sock")
_MARIADB_OPTIONS = ("--user=root", "--innodb-flush-log-at-trx-commit=0", "--innodb-log-file-size=16M")
_ACCESS_FORMAT = "%(tmsecs) %(method) %(uri) %(status) %(msecs) %(uagent)"
_QUOTAS = ("network", "subnet", "port", "router", "floatingip", "security_group", "security_group_rule")


def password() -> str:
    """Every lab user's password, drawn when the databases were built."""
    return (paths.DATABASES / "password").read_text()


def credentials(user: str, project: str) -> dict[str, str]:
    return {
        "auth_url": addresses.KEYSTONE_URL,
        "username": user,
        "password": password(),
        "project_name": project,
        "user_domain_name": "Default",
        "project_domain_name": "Default",
    }


def build_databases() -> None:
    """Migrate and bootstrap once, at installation: every `lab up` starts from a copy."""
    folder, socket = paths.DATABASES, paths.DATABASES / "sock"
    folder.mkdir(mode=0o700)
    (folder / "password").write_text(secrets.token_hex(16))
    _write_configuration(folder, socket, Ovn())  # Every back end has the same tables.
    env = {"PATH": paths.SYSTEM_PATH, "OS_BOOTSTRAP_PASSWORD": password()}
    server = ["--no-defaults", f"--datadir={folder / 'data'}", *_MARIADB_OPTIONS]
    client = ["mariadb", "--no-defaults", f"--socket={socket}", "--execute"]

    def manage(program: str, configuration: str, *words: str) -> None:
        run([paths.OPENSTACK / "bin" / program, "--config-file", folder / configuration, *words], env=env)

    def set_up_keystone() -> None:
        for step in (
            ["db_sync"],
            ["fernet_setup", "--keystone-user=root", "--keystone-group=root"],
            [
                "bootstrap",
                f"--bootstrap-region-id={REGION}",
                f"--bootstrap-public-url={addresses.KEYSTONE_URL}",
            ],
        ):
            manage("keystone-manage", "keystone.conf", *step)

    run(["mariadb-install-db", *server, "--skip-test-db", "--skip-name-resolve"], env=env)
    command = ["mariadbd", *server, f"--socket={socket}", "--skip-networking"]
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as mariadb:
        try:
            wait_for("MariaDB", lambda: run([*client, "SELECT 1"], env=env, check=False).returncode == 0)
            for name in ("keystone", "neutron"):
                run([*client, f"CREATE DATABASE {name} CHARACTER SET utf8"], env=env)
            together(set_up_keystone, lambda: manage("neutron-db-manage", "neutron.conf", "upgrade", "heads"))
        finally:
            mariadb.terminate()


def prepare(backend: Backend) -> None:
    shutil.copytree(paths.DATABASES / "data", CONTROL.home / "var/lib/mysql")
    _write_configuration(paths.ETC, _SOCKET, backend)


def mariadb() -> Service:
    options = ["--no-defaults", f"--socket={_SOCKET}"]
    return Service(
        "mariadb",
        CONTROL,
        ["mariadbd", *options, "--datadir=/var/lib/mysql", "--skip-networking", *_MARIADB_OPTIONS],
        ready=["mariadb", *options, "--execute", "SELECT 1"],
    )


def keystone() -> Service:
    return Service(
        "keystone",
        CONTROL,
        _uwsgi(5000),
        ready=answers(addresses.KEYSTONE_URL),
        env={
            "LAB_WSGI_MODULE": "keystone.wsgi.api",
            "OS_KEYSTONE_CONFIG_FILES": str(paths.ETC / "keystone.conf"),
        },
        grace=1,
    )


def neutron() -> Service:
    access_log = ["--req-logger", f"file:{paths.NEUTRON_ACCESS_LOG}", "--log-format", _ACCESS_FORMAT]
    return Service(
        "neutron",
        CONTROL,
        [*_uwsgi(9696), *access_log, "--set", f"start-time={int(time.time())}"],
        ready=answers(addresses.NEUTRON_URL),
        env={
            "LAB_WSGI_MODULE": "neutron.wsgi.api",
            "OS_NEUTRON_CONFIG_DIR": str(paths.ETC),
            "OS_NEUTRON_CONFIG_FILES": "neutron.conf",
        },
        grace=1,
    )


def _uwsgi(port: int) -> list[Word]:
    return [
        paths.OPENSTACK / "bin/pyuwsgi",
        f"--wsgi-file={paths.PACKAGE / 'wsgi.py'}",
        f"--http-socket={addresses.CONTROL}:{port}",
        "--add-header=Connection: close",
        "--master",
        "--lazy-apps",
        "--need-app",
        "--die-on-term",
        "--threads=8",
        "--buffer-size=65535",
    ]


def _write_configuration(folder: Path, socket: Path, backend: Backend) -> None:
    def database(name: str) -> str:
        return f"mysql+pymysql://root@localhost/{name}?unix_socket={socket}"

    write_ini(
        folder / "keystone.conf",
        {
            "database.connection": database("keystone"),
            "identity.password_hash_rounds": 4,
            "token.expiration": 86400,
            "fernet_tokens.key_repository": paths.DATABASES / "fernet",
            "fernet_receipts.key_repository": paths.DATABASES / "fernet",
        },
    )
    write_ini(
        folder / "neutron.conf",
        {
            "DEFAULT.core_plugin": "ml2",
            "DEFAULT.api_paste_config": paths.OPENSTACK / "etc/neutron/api-paste.ini",
            # There is no Nova to notify.
            "DEFAULT.notify_nova_on_port_status_changes": False,
            "DEFAULT.notify_nova_on_port_data_changes": False,
            "database.connection": database("neutron"),
            "oslo_concurrency.lock_path": "/run/neutron",
            **{f"quotas.quota_{resource}": -1 for resource in _QUOTAS},
            "keystone_authtoken.auth_type": "password",
            "keystone_authtoken.interface": "public",
            "keystone_authtoken.www_authenticate_uri": addresses.KEYSTONE_URL,
            **{f"keystone_authtoken.{key}": value for key, value in credentials("admin", "admin").items()},
            "ml2.extension_drivers": "port_security",
            **backend.neutron_options(),
        },
    )
