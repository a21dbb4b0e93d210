#!/bin/sh
# Installs what the demo or the tests need and this machine lacks.
#
#   tools.sh demo   Postgres and llama.cpp, through conda, Homebrew or apt
#   tools.sh test   Postgres 15 and 18, PgBouncer, exact builds of llama.cpp, lavapipe, Chromium, and the checkers
#   tools.sh test-all   also a CUDA build of llama.cpp, PyTorch for the CPU, Triton, CuTe, a newer ptxas, Ollama and test-backend-ops
#   tools.sh deployments   also what "make check-deployments" runs: Slurm, Kubernetes, lintian and more
#   tools.sh nvcc   the pinned CUDA compiler alone
#   tools.sh dir    prints the folder for conda's packages, where benchd looks too
set -eu

if [ -n "${BENCHD_TOOLS:-}" ]; then
	tools=$BENCHD_TOOLS
elif [ "$(id -u)" = 0 ]; then
	# Postgres will not run as root, and its account cannot enter root's home.
	tools=/opt/benchd
else
	tools=${XDG_DATA_HOME:-$HOME/.local/share}/benchd/tools
fi

have() { command -v "$1" >/dev/null 2>&1; }

give_up() {
	echo "Cannot install $1. $2" >&2
	exit 1
}

installed() { [ -e "$tools/$1/bin/$2" ] && [ ! -e "$tools/$1.unfinished" ]; }

# from_conda FOLDER PROGRAM PACKAGE...
from_conda() {
	folder=$1 program=$2
	shift 2
	installed "$folder" "$program" && return
	for conda in micromamba mamba conda; do
		have $conda || continue
		echo "Installing $* into $tools/$folder with $conda" >&2
		(umask 022 && mkdir -p "$tools" && : >"$tools/$folder.unfinished" && rm -rf "${tools:?}/$folder" &&
			$conda create --quiet --yes --prefix "$tools/$folder" --override-channels --channel conda-forge "$@" >&2 &&
			mkdir -p "$tools/$folder/bin" && rm "$tools/$folder.unfinished") && return
	done
	return 1
}

from_brew() { have brew && brew install "$1"; }

from_apt() {
	have apt-get || return 1
	sudo=
	if [ "$(id -u)" != 0 ]; then
		have sudo || return 1
		sudo=sudo
	fi
	$sudo apt-get update -qq && $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1"
}

has_postgres() {
	installed postgresql initdb && return
	for dir in "${BENCHD_PG_BIN:-}" "$(dirname "$(command -v initdb || echo /)")" /usr/lib/postgresql/*/bin /usr/pgsql-*/bin \
		/opt/homebrew/opt/postgresql*/bin /usr/local/opt/postgresql*/bin /home/linuxbrew/.linuxbrew/opt/postgresql*/bin; do
		case $(id -u):$dir in 0:"$HOME"/*) continue ;; esac
		major=$("$dir/postgres" --version 2>/dev/null | sed -n 's/^[^0-9]*\([0-9]*\).*/\1/p')
		[ -x "$dir/initdb" ] && [ "${major:-0}" -ge 15 ] && return
	done
	return 1
}

postgres() {
	has_postgres || from_conda postgresql initdb 'postgresql>=15' || from_brew postgresql@18 || { from_apt postgresql && has_postgres; } ||
		give_up Postgres "Install the server programs of Postgres 15 or later, or set BENCHD_DB to a server's URL."
}

# The committed PTX is this exact compiler's output.
nvcc() {
	from_conda cuda-12.4 nvcc cuda-version=12.4 cuda-nvcc-tools=12.4.131 cuda-nvvm-impl=12.4.131 \
		cuda-crt-dev_linux-64=12.4.131 cuda-cudart-dev_linux-64=12.4.127 ||
		give_up "nvcc 12.4" "It comes from conda-forge, for Linux: install micromamba, mamba or conda, and try again."
	have g++ || from_apt g++ || give_up g++ "nvcc needs it, version 13 at most. Install it, and try again."
}

# No package has test-backend-ops, so it is built from the source of Debian's ggml.
backend_ops() {
	installed ggml test-backend-ops && return
	# shellcheck disable=SC2016 # apt fills it in
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1 | sed 's|/$||')
	source=$(curl -fsS "$mirror/dists/testing/main/source/Sources.xz" | xz -d | grep -o 'ggml_[0-9][^ ]*orig.tar.gz' | sort | tail -n 1)
	echo "Building test-backend-ops from $source" >&2
	rm -rf "$tools/ggml" && mkdir -p "$tools/ggml/source" &&
		curl -fsS "$mirror/pool/main/g/ggml/$source" | tar -xz -C "$tools/ggml/source" --strip-components 1 &&
		"$tools/cmake/bin/cmake" -S "$tools/ggml/source" -B "$tools/ggml" -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE='-O1 -w' -DGGML_BUILD_EXAMPLES=OFF >/dev/null &&
		"$tools/cmake/bin/cmake" --build "$tools/ggml" -j 2 --target test-backend-ops >/dev/null
}

case ${1:-} in
nvcc) nvcc ;;
dir) echo "$tools" ;;
demo)
	[ -n "${BENCHD_DB:-}" ] || postgres
	{ have llama-bench && have llama-quantize; } ||
		from_conda llama.cpp llama-bench 'llama.cpp=9222=cpu*' || from_conda llama.cpp llama-bench 'llama.cpp=*=cpu*' ||
		from_brew llama.cpp || from_apt llama.cpp ||
		give_up llama.cpp "Install micromamba or Homebrew and try again, or build llama.cpp and put llama-bench and llama-quantize on PATH."
	;;
test)
	postgres
	need_conda="The tests need exact versions from conda-forge: install micromamba, mamba or conda, and try again."
	for major in 15 18; do
		from_conda postgresql-$major initdb postgresql=$major || give_up "Postgres $major" "$need_conda"
	done
	from_conda llama.cpp-9222 llama-bench 'llama.cpp=9222=cpu*' || give_up "llama.cpp 9222" "$need_conda"
	from_conda llama.cpp-6441 llama-bench 'llama.cpp=6441=cpu*' || give_up "llama.cpp 6441" "$need_conda"
	from_conda lavapipe ../share/vulkan/icd.d mesa-lavapipe || give_up "lavapipe, a Vulkan driver" "$need_conda"
	nvcc
	from_conda nvdisasm nvdisasm --no-deps cuda-nvdisasm=13.0.85 || give_up nvdisasm "$need_conda"
	from_conda golangci-lint golangci-lint golangci-lint=2.12.2 || give_up golangci-lint "$need_conda"
	from_conda python-checkers mypy ruff=0.16.9 mypy=2.3.0 || give_up "ruff and mypy" "$need_conda"
	from_conda checkers actionlint actionlint shellcheck docker-compose jq || give_up "the checkers of deployments/" "$need_conda"
	have pgbouncer || [ -x /usr/sbin/pgbouncer ] || from_brew pgbouncer || from_apt pgbouncer || give_up PgBouncer "Install it, and try again."
	from_conda cmake cmake cmake || give_up CMake "$need_conda"
	have curl || from_apt curl || give_up curl "Install it, and try again."
	have git || from_brew git || from_apt git || give_up git "Install it, and try again."
	have chromium-headless-shell || have chromium || have chromium-browser || have google-chrome || [ -d "/Applications/Google Chrome.app" ] ||
		from_apt chromium-headless-shell || from_apt chromium ||
		give_up Chromium "Install Chromium or Chrome, and try again."
	;;
test-all)
	sh "$0" test
	# The tests bring their own stand-in for CUDA's libraries.
	CONDA_OVERRIDE_CUDA=12.9 from_conda llama.cpp-7880-cuda llama-bench --no-deps 'llama.cpp=7880=cuda129*' ||
		give_up "llama.cpp 7880 for CUDA" "Install micromamba, mamba or conda, and try again."
	need_conda="It comes from conda-forge: install micromamba, mamba or conda, and try again."
	from_conda pytorch python3 python=3.12 'pytorch=2.13.0=cpu_generic*' numpy || give_up PyTorch "$need_conda"
	# Triton runs on PyTorch's Python, and with the ptxas above.
	from_conda triton ../lib/python3.12/site-packages/triton --no-deps 'triton=3.6.0=cuda130py312*' || give_up Triton "$need_conda"
	from_conda cutlass ../include/cute --no-deps cutlass=4.3.5 || give_up CuTe "$need_conda"
	from_conda ptxas-13.0 ptxas --no-deps cuda-nvcc-tools=13.0.88 || give_up "ptxas 13.0" "$need_conda"
	from_conda ollama ollama 'ollama=0.24.0=cpu*' || give_up Ollama "$need_conda"
	backend_ops || give_up test-backend-ops "It is built from Debian's source, which takes apt, xz and g++."
	;;
deployments)
	sh "$0" test
	from_conda cluster-checkers kube-apiserver kubernetes-server=1.34 kubernetes-client=1.34 etcd ||
		give_up Kubernetes "Install micromamba, mamba or conda, and try again."
	for package in dpkg-dev lintian mmdebstrap buildah munge slurmctld slurmd slurm-client openssl; do
		dpkg-query --show --showformat '${Status}' $package 2>/dev/null | grep -q 'ok installed' || from_apt $package ||
			give_up $package "These checks need Debian 12, and root."
	done
	;;
*)
	echo "usage: tools.sh demo|test|test-all|deployments|nvcc|dir" >&2
	exit 2
	;;
esac
