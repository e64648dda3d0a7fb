"""A real two-node Slurm cluster on the loopback interface, in a temporary directory."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from unflicker.common.subprocesses import spawn_supervised

_CONFIG_TEMPLATE = """
ClusterName=unflicker
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={directory}/munge.socket
CredType=cred/munge
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool-%n
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd-%n.pid
SlurmctldLogFile={directory}/slurmctld.log
SlurmdLogFile={directory}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/linear
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,requeue_delay=1
PreemptType=preempt/partition_prio
PreemptMode=requeue
KillWait=2
MaxArraySize=2
ReturnToService=2
NodeName=DEFAULT CPUs=1 RealMemory=2000
NodeName=one NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} Features=quiet
NodeName=two NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=main Nodes=one,two Default=YES PriorityTier=1
PartitionName=urgent Nodes=one,two PriorityTier=2
"""


def run_slurm_command(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout


def _find_free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in sockets]


@contextmanager
def start_cluster():
    missing_programs = [
        name for name in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(name)
    ]
    if missing_programs or os.geteuid():
        pytest.skip("needs root and Debian's slurm-wlm and munge")
    with ExitStack() as stack:
        # pytest's temporary directories exceed the length limit of a Unix socket path.
        directory = Path(
            stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        )
        settings = {"host": socket.gethostname().partition(".")[0], "user": getpass.getuser()}
        (directory / "slurm.conf").write_text(
            _CONFIG_TEMPLATE.format(directory=directory, ports=_find_free_ports(3), **settings)
        )
        (directory / "munge.key").touch(0o600)
        (directory / "munge.key").write_bytes(os.urandom(64))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv(
            "SLURM_CONF", str(directory / "slurm.conf")
        )
        munge_flags = (
            f"--{name}={directory}/munge.{name.removesuffix('-file')}"
            for name in ("socket", "key-file", "pid-file", "seed-file")
        )
        stack.enter_context(spawn_supervised(["munged", "--foreground", "--force", *munge_flags]))
        time.sleep(0.5)
        # Pin each node to the one core that it declares, so a job has one worker on any machine.
        cores = sorted(os.sched_getaffinity(0))
        node_commands = (
            ["taskset", "--cpu-list", str(core), "slurmd", "-N", name]
            for name, core in (("one", cores[0]), ("two", cores[-1]))
        )
        for command in (["slurmctld"], *node_commands):
            stack.enter_context(spawn_supervised([*command, "-D"], grace_seconds=5))
        deadline = time.monotonic() + 60
        while (
            run_slurm_command("sinfo", "--noheader", "--partition=main", "--format=%D %T").strip()
            != "2 idle"
        ):
            if time.monotonic() > deadline:
                logs = "".join(log.read_text()[-600:] for log in directory.glob("*.log"))
                (pytest.fail if os.environ.get("CI") else pytest.skip)(
                    f"Slurm did not start: {logs}"
                )
            time.sleep(0.2)
        try:
            yield
        finally:
            run_slurm_command("scancel", f"--user={settings['user']}")
