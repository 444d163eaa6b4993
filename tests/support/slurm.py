"""A real Slurm of one node, on the loopback interface, with its own key and no accounting."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from tests.support.processes import wait_until
from tests.support.testbed import run

NODE = "node1"
_CONFIGURATION = """
ClusterName=ebrig
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000
PartitionName=main Nodes={node} Default=YES
PartitionName=builds Nodes={node}
PartitionName=closed Nodes={node} State=DOWN
"""


class Cluster:
    def __init__(self, folder):
        self.environment = {"SLURM_CONF": str(folder / "slurm.conf")}

    def run(self, *command):
        return run(*command, env=os.environ | self.environment)

    def jobs(self, columns="%i", states="pending,running,completing"):
        return self.run("squeue", "--noheader", f"--states={states}", f"--format={columns}").splitlines()

    def is_idle(self):
        return self.run("sinfo", "--noheader", "--partition=main", "--format=%T").strip() == "idle"


@contextmanager
def running(folder):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = one.getsockname()[1], other.getsockname()[1]
    (folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=folder, ports=ports, node=NODE))
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    cluster = Cluster(folder)
    with ExitStack() as daemons:

        def start(name, *options):
            log = daemons.enter_context((folder / f"{name}.out").open("w"))
            environment = os.environ | cluster.environment
            daemon = subprocess.Popen(
                [f"/usr/sbin/{name}", *options], env=environment, stdout=log, stderr=log
            )
            daemons.enter_context(daemon)
            daemons.callback(daemon.terminate)

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", NODE)
        wait_until(cluster.is_idle, 60)
        try:
            yield cluster
        finally:
            cluster.run("scancel", "--signal=KILL", "--full", "--state=RUNNING")
