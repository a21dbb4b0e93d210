#!/bin/sh
# Packs a benchd for Linux, and the files of this folder, into one archive.
#
#   pack.sh BENCHD ARCHIVE
set -eu

[ $# = 2 ] || { echo "usage: pack.sh BENCHD ARCHIVE" >&2; exit 2; }
here=$(dirname -- "$0")
most_bytes=40000000

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
folder=$staging/benchd-gpu
mkdir "$folder"
install -m 755 "$1" "$folder/benchd"
install -m 755 "$here/run" "$here/torch_sdpa.py" "$folder"
install -m 644 "$here"/*.yaml "$here/../sweeps/attention.yaml" "$here"/../../runners/cuda/example/*.cu "$here"/../../runners/cuda/example/*.py \
	"$here/../../docs/cuda.md" "$here/../../LICENSE" "$folder"
tar -C "$staging" -czf "$staging/archive" benchd-gpu

bytes=$(wc -c <"$staging/archive")
[ "$bytes" -lt $most_bytes ] || { echo "The archive has $bytes bytes, and has to stay under $most_bytes." >&2; exit 1; }
mkdir -p -- "$(dirname -- "$2")"
mv -- "$staging/archive" "$2"
echo "$2: $bytes bytes. On the GPU host: tar xzf $(basename -- "$2") && benchd-gpu/run"
