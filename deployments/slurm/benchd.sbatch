#!/bin/bash
# Runs one benchd command on a GPU that Slurm hands out:
#
#   sbatch benchd.sbatch run nightly.yaml
#   sbatch --gpus=2 benchd.sbatch ab review.yaml build=main build=my-branch
#   sbatch --exclusive --mem=0 benchd.sbatch run nightly.yaml    # a whole node
#
# With BENCHD_DB, receipts go there as they are measured. Without it they end up in
# benchd-JOB.jsonl, and with BENCHD_SERVER and BENCHD_TOKEN are also uploaded.
# Give the sweep a "pool", so that a series goes on from node to node.
#
#SBATCH --job-name=benchd
#SBATCH --output=benchd-%j.log
#SBATCH --nodes=1
#SBATCH --gpus=1
# Left unsaid, these are one CPU and, on many clusters, all the memory, which idles the other GPUs.
# Only the command line should ask for --exclusive: it takes every GPU, whatever --gpus says.
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=04:00:00
# Time to store what was measured before the limit.
#SBATCH --signal=B:TERM@120
set -euo pipefail

if [[ ${1:-} != run && ${1:-} != ab ]]; then
	echo "usage: sbatch benchd.sbatch run|ab ARGUMENTS..." >&2
	exit 2
fi
set -- "$1" --note "Slurm job $SLURM_JOB_ID" "${@:2}"

if [[ -n ${BENCHD_DB:-} ]]; then
	exec benchd "$@"
fi

# Jobs on two nodes cannot share a private Postgres in a network home, so each has
# its own on the node. Models and builds stay in the usual cache.
cache=${BENCHD_HOME:-${XDG_DATA_HOME:-$HOME/.local/share}/benchd}/cache
mkdir -p "$cache"
BENCHD_HOME=$(mktemp -d)
export BENCHD_HOME
ln -s "$(realpath "$cache")" "$BENCHD_HOME/cache"

benchd "$@" &
measuring=$!
trap 'kill "$measuring" 2>/dev/null || true' TERM
# A signal ends a wait early, and the next wait gives the true status.
while :; do
	status=0
	wait "$measuring" || status=$?
	if ((status <= 128)) || ! kill -0 "$measuring" 2>/dev/null; then
		break
	fi
done

receipts=benchd-$SLURM_JOB_ID.jsonl
if ! benchd export >"$receipts"; then
	echo "The receipts could not be exported. They are still in $BENCHD_HOME on $(hostname)." >&2
	exit 1
fi
benchd db stop
rm -rf "$BENCHD_HOME"

if [[ ! -s $receipts ]]; then
	rm "$receipts"
elif [[ -n ${BENCHD_SERVER:-} ]]; then
	benchd import --server "$BENCHD_SERVER" "$receipts"
else
	echo "To keep the receipts: benchd import $PWD/$receipts" >&2
fi
exit "$status"
