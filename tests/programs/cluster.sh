#!/bin/sh
# Creates the hosts a and b on a private bridge. With the argument "slurm" it also starts Slurm on them. The script is
# the first process of new namespaces, so everything ends with it. `./on HOST LINE` replaces ssh.
set -e
hostname head
printf '127.0.0.1 localhost\n10.77.0.1 head\n10.77.0.2 a\n10.77.0.3 b\n' > hosts
mount --bind hosts /etc/hosts
mount -t sysfs none /sys
ip link set lo up
ip link add name eth0 up type bridge
ip address add 10.77.0.1/24 dev eth0
printf '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\npid=$(cat %s/$1.pid); shift\n' "$PWD" > on
printf 'exec nsenter -t $pid -m -n -u sh -c "cd %s; $*"\n' "$PWD" >> on
chmod +x on
for host in a:2 b:3; do
    name=${host%:*}
    mkfifo "$name.up"
    unshare -m -n -u sh -c "hostname $name; mount -t sysfs none /sys; echo \$\$ > $name.up; exec sleep infinity" &
    cat "$name.up" > "$name.pid"
    ip link add name "$name" up master eth0 type veth peer name eth0 netns "$(cat "$name.pid")"
    ./on "$name" "ip link set lo up; ip link set eth0 up; ip address add 10.77.0.${host#*:}/24 dev eth0"
done

if [ "$1" = slurm ]; then
    mkdir -p state/a state/b
    # With this plugin, Slurm does not ask for a cgroup of its own.
    echo CgroupPlugin=cgroup/v1 > cgroup.conf
    cat > slurm.conf <<END
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/state/%n
TmpFS=$PWD/state/%n
SlurmctldPidFile=$PWD/state/head.pid
SlurmdPidFile=$PWD/state/%n.pid
NodeName=a,b CPUs=2
PartitionName=all Nodes=ALL Default=YES
END
    slurmctld -D > head.log 2>&1 &
    for host in a b; do ./on $host "slurmd -D > $host.log 2>&1" & done
    until [ "$(sinfo --noheader --format '%D %T')" = "2 idle" ]; do sleep 0.2; done
fi
echo ready
wait
