#!/bin/sh
# Makes the packages, checks them with lintian and systemd-analyze, and installs the .deb
# in a bare Debian, where an ordinary user runs the demo.
# shellcheck source=deployments/check/common.sh
. "$(dirname "$0")/common.sh"
needs_root

UNPATCHED_GO=1 DIST=$work/dist VERSION=1.2.3-rc1 sh "$checkout/deployments/dist.sh"
(cd dist && sha256sum --check --quiet SHA256SUMS)
tar -xzf dist/*.tar.gz
says v1.2.3-rc1 benchd-1.2.3-rc1-*/benchd --version
lintian --allow-root --fail-on error dist/*.deb

bare_debian debian.tar
mkdir root
tar -C root -xf debian.tar
cp dist/*.deb root/benchd.deb
mkdir -p root/opt/benchd
cp -R "$tools/llama.cpp-9222" root/opt/benchd/llama.cpp
# Its mounts and its processes end with each command.
inside() {
	unshare --mount --pid --fork --mount-proc=root/proc chroot root env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive "$@"
}
printf '#!/bin/sh\nexit 101\n' >root/usr/sbin/policy-rc.d
chmod +x root/usr/sbin/policy-rc.d
mkdir -p root/etc/postgresql-common/createcluster.d
echo 'create_main_cluster = false' >root/etc/postgresql-common/createcluster.d/none.conf
chmod 1777 root/dev/shm

# Postgres has to come by the package's own word.
says "Setting up benchd" inside sh -c 'apt-get update -qq && apt-get install -y -qq /benchd.deb'
says v1.2.3-rc1 inside benchd --version
says "root benchd 640" inside stat -c '%U %G %a' /etc/benchd/benchd.env
inside getent group render video >/dev/null || fail "a group that the unit names is missing"
says submit inside benchd __complete sub
says "complete -o default" inside cat /usr/share/bash-completion/completions/benchd
inside useradd --create-home visitor
says "quant=Q4_K_M against quant=Q8_0" inside su - visitor -c 'benchd demo && benchd db stop'

inside apt-get install -y -qq --no-install-recommends systemd >systemd.log 2>&1
# Most complaints, such as an unknown key, leave its status at 0.
complaints=$(inside systemd-analyze verify --man=no benchd.service 2>&1) || fail "$complaints"
[ -z "$complaints" ] || fail "$complaints"
inside systemd-analyze security --offline=true --threshold=25 benchd.service >security.log || fail "the unit is too exposed"
tail -n 1 security.log

mkdir -p root/var/lib/benchd
says "is kept" inside apt-get purge -y -qq benchd
if [ -e root/usr/bin/benchd ] || [ -e root/etc/benchd ] || [ ! -d root/var/lib/benchd ]; then
	fail "a purge has to remove the program and its settings, and keep the receipts"
fi
echo "ok: the .deb installs, runs the demo and purges"
