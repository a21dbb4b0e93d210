#!/bin/sh
# Builds the Dockerfile's CPU variant with buildah, and runs the demo and the daemon in it.
# It pulls no image: each of the three bases is a bare Debian, with this machine's Go or micromamba.
# shellcheck source=deployments/check/common.sh
. "$(dirname "$0")/common.sh"
needs_root

images() { buildah --root "$work/images" --runroot "$work/running" --storage-driver vfs "$@"; }
export BUILDAH_ISOLATION=chroot
authorities=/etc/ssl/certs/ca-certificates.crt

# base NAME TARBALL [FILE PLACE]
base() {
	container=$(images from scratch)
	images add --quiet "$container" "$2" /
	[ $# -lt 3 ] || images copy --quiet "$container" "$3" "$4"
	# For a network whose proxy has an authority of its own.
	images copy --quiet "$container" $authorities $authorities
	images config --env PATH=/usr/local/go/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin --env MAMBA_ROOT_PREFIX=/opt/conda "$container"
	images commit --quiet --rm "$container" "$1" >/dev/null
}
bare_debian debian.tar
bare_debian compiler.tar --include=gcc,libc6-dev
base debian:bookworm-slim debian.tar
base golang:1.26-bookworm compiler.tar "$(go env GOROOT)" /usr/local/go
base mambaorg/micromamba:2 debian.tar "$(command -v micromamba)" /usr/local/bin/micromamba

go -C "$checkout" mod download
images build --pull-never --tag benchd --build-arg LLAMA_VARIANT=cpu --build-arg VERSION=v1.2.3 \
	--volume "$(go env GOMODCACHE):/root/go/pkg/mod:ro" --volume "$(go env GOCACHE):/root/.cache/go-build" \
	--ignorefile "$checkout/deployments/docker/Dockerfile.dockerignore" --file "$checkout/deployments/docker/Dockerfile" "$checkout" >build.log 2>&1 ||
	fail "the image does not build"

container=$(images from --pull-never benchd)
inside() { images run "$container" -- tini -s -- "$@"; }
says v1.2.3 inside benchd --version
says "uid=7878(benchd)" inside id
says "quant=Q4_K_M against quant=Q8_0" inside sh -c 'trap "benchd db stop" EXIT; benchd demo'
says msg=ready inside sh -c 'timeout 20 benchd serve --listen 127.0.0.1:0 --read token /etc/benchd/sweeps; benchd db stop'
echo "ok: the image builds, and runs the demo and the daemon"
