#!/bin/sh
# Runs a command beside a Slurm cluster of one node. Start it in namespaces of its own for the network
# and the host's name, with the loopback device up.
set -eu

folder=$(mktemp -d)
daemons=
# A step's daemon stays until it has reported to slurmctld, and slurmd's orderly shutdown waits for it.
end() {
  set +e
  timeout 10 sh -c 'while squeue -h | grep -q .; do sleep 0.1; done' 2>/dev/null
  kill -KILL $daemons
  wait 2>/dev/null
  rm -rf "$folder"
}
trap end EXIT
hostname localhost
# Slurm resolves no name on a host that has only 127.0.0.1.
ip address add 192.0.2.1/32 dev lo
export SLURM_CONF="$folder/slurm.conf"
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
StateSaveLocation=$folder
SlurmdSpoolDir=$folder
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmdParameters=config_overrides
TmpFS=$folder
NodeName=localhost CPUs=8
PartitionName=all Nodes=ALL Default=YES
END
for daemon in slurmctld slurmd; do
  /usr/sbin/$daemon -D >>"$folder/log" 2>&1 &
  daemons="$daemons $!"
done
timeout 60 sh -c 'until sinfo -h -t idle | grep -q localhost; do sleep 0.2; done' 2>/dev/null || { cat "$folder/log"; exit 1; }
"$@"
