"""A real Slurm on the loopback interface, with its own key and no accounting. It needs root."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_CONFIGURATION = """
ClusterName=ebrig
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
{more}
{nodes}
PartitionName=main Nodes=ALL Default=YES
PartitionName=builds Nodes=ALL
PartitionName=short Nodes=ALL MaxTime=30
PartitionName=urgent Nodes=ALL PriorityTier=10
PartitionName=closed Nodes=ALL State=DOWN
"""
_NODE = "NodeName={name} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} CPUs={cores} RealMemory=8000"


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.environment = {"SLURM_CONF": str(folder / "slurm.conf")}

    def run(self, *command: str) -> str:
        return subprocess.check_output(command, env=os.environ | self.environment, text=True)

    def jobs(self, columns: str = "%i", states: str = "pending,running,completing") -> list[str]:
        return self.run(
            "squeue", "--noheader", "--sort=i", f"--states={states}", f"--format={columns}"
        ).splitlines()

    def is_idle(self) -> bool:
        return self.run("sinfo", "--noheader", "--partition=main", "--format=%T").strip() == "idle"


@contextmanager
def running(folder: Path, nodes: int = 1, cores: int = 4, more: str = "") -> Iterator[Cluster]:
    """The nodes are node1, node2 and so on. `more` is added to slurm.conf."""
    with ExitStack() as sockets:
        servers = [sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(nodes + 1)]
        port, *ports = (server.getsockname()[1] for server in servers)
    names = {f"node{number}": each for number, each in enumerate(ports, 1)}
    lines = "\n".join(_NODE.format(name=name, port=each, cores=cores) for name, each in names.items())
    (folder / "slurm.conf").write_text(
        _CONFIGURATION.format(folder=folder, port=port, nodes=lines, more=more)
    )
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    cluster = Cluster(folder)
    with ExitStack() as daemons:

        def start(name: str, *options: str) -> None:
            log = daemons.enter_context((folder / f"{name}.out").open("a"))
            environment = os.environ | cluster.environment
            daemon = subprocess.Popen(
                [f"/usr/sbin/{name}", *options], env=environment, stdout=log, stderr=log
            )
            daemons.enter_context(daemon)
            daemons.callback(daemon.terminate)

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        _wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        for name in names:
            start("slurmd", "-D", "-N", name)
        _wait_until(cluster.is_idle)
        try:
            yield cluster
        finally:
            cluster.run("scancel", "--state=PENDING")
            cluster.run("scancel", "--signal=KILL", "--full", "--state=RUNNING")


def _wait_until(is_ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not is_ready():
        if time.monotonic() > deadline:
            raise TimeoutError("Slurm did not start.")
        time.sleep(0.1)
