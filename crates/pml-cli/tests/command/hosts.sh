#!/bin/sh
# Runs a command beside three hosts on a switch. Start it in a network namespace of its own.
#
# A host is a process that holds namespaces for its network, its name and IPC. `$ENTER 0 COMMAND` runs a
# command on host 0, and `$CUT` takes host 1 off the switch without telling either. `$MEND` puts it back.
# The hosts' addresses are 192.0.2.1 to 3. For a launcher that runs on one of them, this script stands in for ssh.
set -eu

[ "$1" != -x ] || shift
case $1 in 192.0.2.?)
  host=$((${1##*.} - 1))
  shift
  exec sh "$0" --enter $host sh -c "$*"
esac
if [ "$1" = --enter ]; then
  eval "holder=\$HOST$2"
  shift 2
  exec nsenter --target "$holder" --net --uts --ipc "$@"
fi

ip link add switch type bridge
ip link set switch up
holders=
trap 'kill $holders' EXIT
for host in 0 1 2; do
  unshare --net --uts --ipc sleep 3000 >/dev/null 2>&1 &
  holders="$holders $!"
  export "HOST$host=$!"
  until [ "$(cat /proc/$!/comm)" = sleep ]; do sleep 0.01; done
  ip link add port$host type veth peer name eth0 netns $!
  ip link set port$host master switch up
  sh "$0" --enter $host sh -ec "
    hostname node$host
    ip address add 192.0.2.$((host + 1))/24 dev eth0
    ip link set lo up
    ip link set eth0 up
    until ip link show eth0 | grep -q 'state UP'; do sleep 0.02; done"
done
port="nsenter --target $$ --net ip link set port1"
UCX_NET_DEVICES=eth0 ENTER="sh $0 --enter" CUT="$port nomaster" MEND="$port master switch" "$@"
