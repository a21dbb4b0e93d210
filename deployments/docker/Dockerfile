# From the top of the checkout:  docker build -f deployments/docker/Dockerfile -t benchd .

FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN CGO_ENABLED=1 CGO_CFLAGS="-O2 -g -Wno-deprecated-declarations" \
    go build -trimpath -buildvcs=false -ldflags "-s -w -X main.release=$VERSION" -o /benchd ./cmd/benchd

FROM mambaorg/micromamba:2 AS llama
USER root
# The variant is cuda or cpu. Nothing is run here, so the solver is told which CUDA the hosts have.
# Each variant has its own default version: one that is known to be published for it.
ARG LLAMA_VARIANT=cuda LLAMA_VERSION="" CUDA=12.9
RUN if [ "$LLAMA_VARIANT" = cpu ]; then known=9222; else known=7880; fi \
 && CONDA_OVERRIDE_CUDA=$CUDA micromamba create --quiet --yes --prefix /opt/benchd/llama.cpp \
    --override-channels --channel conda-forge "llama.cpp=${LLAMA_VERSION:-$known}=$LLAMA_VARIANT*"

FROM debian:bookworm-slim
# Postgres is for a container that is given no BENCHD_DB. Its package would make a cluster of its own.
RUN mkdir -p /etc/postgresql-common/createcluster.d \
 && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/benchd.conf \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates git postgresql-15 tini tzdata \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 7878 --user-group --home-dir /var/lib/benchd --shell /usr/sbin/nologin benchd \
 && install -d -o benchd -g benchd /var/lib/benchd \
 && install -d /etc/benchd/sweeps
COPY --from=llama /opt/benchd/llama.cpp /opt/benchd/llama.cpp
COPY --from=build /benchd /usr/local/bin/benchd
# NVIDIA's container runtime adds libcuda for "compute", and NVML for "utility".
ENV BENCHD_HOME=/var/lib/benchd NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE's device plugin only mounts the driver, in a place where nothing looks by itself.
# An empty entry would mean the working folder, so the colon comes only with a base image's paths.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} PATH=$PATH:/usr/local/nvidia/bin
USER 7878:7878
WORKDIR /var/lib/benchd
VOLUME /var/lib/benchd
EXPOSE 7878
# tini reaps what a launch leaves behind.
ENTRYPOINT ["tini", "--", "benchd"]
CMD ["serve", "--listen", ":7878", "--read", "token", "/etc/benchd/sweeps"]
