"""Completion, by pressing Tab in real shells."""

import os
import pty
import select
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(sys.executable).parent
# Each shell, and what it is told before the line from the docs.
SHELLS = {
    "bash": (["bash", "--norc", "--noprofile"], ""),
    "zsh": (["zsh", "--no-rcs"], "autoload -U compinit; compinit -D -u; "),
}


@pytest.fixture
def cluster(cli, world, monkeypatch):
    world.add_namespace("shop")
    world.create_pod(None, "shop", "web-7d9f")
    monkeypatch.setenv("KUBECONFIG", str(cli.kubeconfig))
    monkeypatch.setenv("PATH", f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TERM", "dumb")


@pytest.fixture(params=SHELLS)
def complete(request, cluster):
    """`complete(LINE)` is the line after its Tabs were pressed."""
    command, preamble = SHELLS[request.param]
    ours, theirs = pty.openpty()

    def enter(line):
        os.write(ours, f"{line}\n".encode())
        shown = b""
        while b">>" not in shown.partition(b"<<")[2]:
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 4096)
        return shown.partition(b"<<")[2].partition(b">>")[0].decode()

    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True) as shell:
        try:
            load = f"source <(kuryr-pool completion {request.param})"
            enter(f"{preamble}{load}; tell() {{ printf '<%s>\\n' \"<$*>\"; }}; tell")
            yield lambda line: enter(f"kuryr-pool {line}\x01tell ").removeprefix("kuryr-pool ")
        finally:
            shell.kill()
            os.close(ours)
            os.close(theirs)


def test_a_shell_completes_commands_options_and_the_clusters_names(complete):
    assert complete("poo\tfr\t--dry\t-o y\t") == "pools free --dry-run -o yaml"
    assert complete("-n sh\texplain w\t") == "-n shop explain web-7d9f"
    assert complete("explain shop/w\t--context \t") == "explain shop/web-7d9f --context c"
    assert complete("--context gone explain shop/w\t") == "--context gone explain shop/w"


@pytest.mark.parametrize(
    ("words", "candidates"),
    [
        (["po"], ["pools", "ports"]),
        (["pools", "show", ""], ["node1", "node2"]),
        (["ports", "list", "--state=h"], ["--state=held"]),
    ],
)
def test_kubectl_is_told_the_candidates_for_the_plugin(cluster, words, candidates):
    told = subprocess.run(["kubectl_complete-kuryr_pool", *words], capture_output=True, text=True, check=True)
    assert told.stdout.split() == [*candidates, ":4"]
