# Starts a Slurm cluster that keeps everything in the current folder. $nodes may name its nodes, all on this host.
# Run it only inside the tests' namespace, which also stops it. It expects plugstack.conf here.
set -eu
# Without a second address, getaddrinfo believes that there is no IPv4.
ip address add 127.0.0.2/8 dev lo
host=$(uname -n | cut -d. -f1)
nodes=${nodes:-$host}
mkdir -m 755 munge state spool
(umask 077 && head -c 128 /dev/urandom >munge/key)
munged --force --key-file="$PWD/munge/key" --socket="$PWD/munge/socket" --pid-file="$PWD/munge/pid" \
    --log-file="$PWD/munge/log" --seed-file="$PWD/munge/seed"

cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$PWD/munge/socket
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool/%n
SlurmctldPidFile=$PWD/state/slurmctld.pid
SlurmdPidFile=$PWD/state/slurmd-%n.pid
SlurmctldLogFile=$PWD/slurmctld.log
SlurmdLogFile=$PWD/slurmd-%n.log
PlugStackConfig=$PWD/plugstack.conf
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
PartitionName=all Nodes=ALL Default=YES
END
port=7000
for node in $nodes; do
    echo "NodeName=$node NodeHostname=$host NodeAddr=127.0.0.1 Port=$((++port)) CPUs=4" >>slurm.conf
done
# Later releases want systemd to make them a cgroup, and earlier ones do not know this word.
[[ $(slurmd --version) =~ \ 2[23]\. ]] || echo CgroupPlugin=disabled >cgroup.conf
export SLURM_CONF=$PWD/slurm.conf
slurmctld
for node in $nodes; do slurmd -N "$node"; done

for _ in $(seq 300); do
    [ "$(sinfo --noheader --format=%t)" = idle ] && exit
    sleep 0.1
done
cat slurmctld.log slurmd-*.log >&2
exit 1
