"""A real SLURM of one node, on loopback. It enforces memory by polling, since it has no cgroups."""

import os
import secrets
import socket
import subprocess

import pytest

from tests.harness.cluster import end
from tests.harness.ports import free_port
from tests.harness.waiting import need, wait_for


class Slurm:
    def __init__(self, home):
        for program in ("munged", "slurmctld", "slurmd", "sbatch"):
            need(program)
        if os.geteuid() != 0:
            pytest.skip("SLURM needs root")
        self.home, self._daemons = home, []
        self.variables = {"SLURM_CONF": str(home / "slurm.conf")}

    def _settings(self):
        home, host = self.home, socket.gethostname().partition(".")[0]
        return {
            "ClusterName": "test",
            "SlurmUser": "root",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "SlurmdPort": free_port(),
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "AuthInfo": f"socket={home}/munge",
            **dict.fromkeys(("StateSaveLocation", "SlurmdSpoolDir"), home),
            **{f"{name}PidFile": home / f"{name}.pid" for name in ("Slurmctld", "Slurmd")},
            "MailProg": "/bin/true",
            "ProctrackType": "proctrack/linuxproc",
            "JobAcctGatherType": "jobacct_gather/linux",
            "JobAcctGatherParams": "OverMemoryKill",
            "JobAcctGatherFrequency": "task=1",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU_Memory",
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
            "SlurmdParameters": "config_overrides",
            "ReturnToService": 2,
            "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=64 RealMemory=64000",
            "PreemptType": "preempt/partition_prio",
            "PreemptMode": "REQUEUE",
            "PartitionName": "all Nodes=ALL Default=YES\nPartitionName=urgent Nodes=ALL PriorityTier=2",
        }

    def _daemon(self, *command):
        with (self.home / "daemons.log").open("ab") as log:
            options = {"stdout": log, "stderr": log, "start_new_session": True}
            self._daemons.append(subprocess.Popen(command, env=os.environ | self.variables, **options))

    def start(self):
        home = self.home
        (home / "slurm.conf").write_text("".join(f"{name}={value}\n" for name, value in self._settings().items()))
        (home / "key").write_bytes(secrets.token_bytes(128))
        (home / "key").chmod(0o600)
        files = (f"--{name}-file={home / name}" for name in ("key", "pid", "seed"))
        self._daemon("munged", "--foreground", "--force", f"--socket={home}/munge", *files)
        wait_for((home / "munge").exists, what=self.log)
        self._daemon("slurmctld", "-D")
        self._daemon("slurmd", "-D")
        wait_for(lambda: "idle" in self("sinfo", "--noheader"), what=self.log)
        return self

    def log(self):
        return (self.home / "daemons.log").read_text()[-3000:]

    def __call__(self, *command, env=os.environ):
        return subprocess.run(command, env={**env, **self.variables}, capture_output=True, text=True).stdout.strip()

    def jobs(self):
        return self("squeue", "--noheader", "--format=%A").split()

    def close(self):
        try:
            if jobs := self.jobs():
                self("scancel", "--signal=KILL", "--full", *jobs)
                wait_for(lambda: not self.jobs())
        finally:
            for daemon in reversed(self._daemons):
                end(daemon)
