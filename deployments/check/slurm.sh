#!/bin/sh
# Runs benchd.sbatch with real llama-bench, on a one-node Slurm of its own that listens on loopback.
# Slurm is told of a larger node, whose GPUs are spare device files, so the launches run on the CPU.
# shellcheck source=deployments/check/common.sh
. "$(dirname "$0")/common.sh"
needs_root
build_benchd

mkdir state spool munge jobs
mungekey --create --keyfile munge/key
in_background munged munged --foreground --force --key-file "$work/munge/key" --socket "$work/munge/socket" \
	--pid-file "$work/munge/pid" --seed-file "$work/munge/seed"
export SLURM_CONF="$work/slurm.conf"
cat >"$SLURM_CONF" <<END
ClusterName=check
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$(free_port)
SlurmdPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$work/munge/socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
GresTypes=gpu
NodeName=node NodeAddr=127.0.0.1 NodeHostname=localhost CPUs=16 RealMemory=131072 Gres=gpu:4
PartitionName=all Nodes=node Default=YES
END
for index in 0 1 2 3; do mknod "gpu$index" c 1 7; done
echo "Name=gpu File=$work/gpu[0-3]" >gres.conf
eventually test -S munge/socket
in_background slurmctld slurmctld -D
in_background slurmd slurmd -D -N node
idle() { sinfo --noheader --format %T | grep -x idle; }
eventually idle

cat >jobs/sweep.yaml <<'END'
name: on-slurm
pool: cluster
rounds: 2
model: {shape: tiny}
tests: [pp8]
matrix: {quant: [Q8_0, Q4_K_M], n_threads: 1, repetitions: 1}
END
# The job's own home has the cache, and the daemon's has the database that stands for the team's.
token=$(benchd token create slurm)
database=$(benchd db url)
start_daemon --read token
job() { (cd jobs && BENCHD_HOME=$work/user sbatch --quiet --wait "$checkout/deployments/slurm/benchd.sbatch" "$@"); }
stored() { says true benchd sql "select count(*) $2 from receipts where $1"; }

BENCHD_DB=$database job run sweep.yaml || fail "$(cat jobs/benchd-1.log)"
stored "note = 'Slurm job 1' and status = 'ok'" "= 4"

BENCHD_SERVER=$server BENCHD_TOKEN=$token job run sweep.yaml || fail "$(cat jobs/benchd-2.log)"
stored "note = 'Slurm job 2' and status = 'ok' and run_kind = 'run'" "= 4"

status=0
job ab sweep.yaml quant=Q8_0 quant=Q4_K_M --max-rounds 1 --fail-on faster,slower,same,inconclusive,unreplicated || status=$?
[ $status = 3 ] || fail "the gate's status is $status: $(cat jobs/benchd-3.log)"
says "new" benchd import jobs/benchd-3.jsonl
# A coin picks each launch's side, so a round has two launches or more.
stored "note = 'Slurm job 3' and run_kind = 'ab'" "= $(wc -l <jobs/benchd-3.jsonl) and count(distinct quant) = 2"

# The signal that comes before the time limit must not cost what was measured.
BENCHD_SERVER=$server BENCHD_TOKEN=$token job run sweep.yaml --rounds 1000 &
cut_short=$!
eventually grep "round 3" jobs/benchd-4.log

# While that job runs, the node's other GPUs must be there for others.
mkdir stand-in
cat >stand-in/benchd <<'END'
#!/bin/sh
echo "GPUs $CUDA_VISIBLE_DEVICES, $SLURM_CPUS_ON_NODE CPUs"
END
chmod +x stand-in/benchd
# granted TEXT OPTIONS... looks at what a job with those options gets.
granted() {
	expected=$1
	shift
	BENCHD_DB=unused PATH=$work/stand-in:$PATH timeout 60 sbatch --quiet --wait --output granted.log "$@" \
		"$checkout/deployments/slurm/benchd.sbatch" run || fail "a job with ${*:-no options} did not run: $(squeue)"
	[ "$(cat granted.log)" = "$expected" ] || fail "a job with ${*:-no options} got $(cat granted.log), and not $expected"
}
granted "GPUs 1, 4 CPUs"
granted "GPUs 1,2,3, 4 CPUs" --gpus=3

scancel --batch --signal TERM 4
! wait $cut_short || fail "a job that was cut short ended as a success"
stored "note = 'Slurm job 4' and status = 'ok'" ">= 4"

granted "GPUs 0,1,2,3, 16 CPUs" --exclusive --mem=0
echo "ok: seven jobs ran on $(sinfo --version)"
