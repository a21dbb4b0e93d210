#!/bin/sh
# Makes a tarball for this system, and a .deb where there is dpkg, in $DIST (default: dist).
# $VERSION overrides the version, which is otherwise made from git's tags.
set -eu
umask 022
cd "$(dirname "$0")/.."

from_git() {
	if git describe --tags --match 'v[0-9]*' >/dev/null 2>&1; then
		git describe --tags --match 'v[0-9]*' --dirty=.dirty | sed 's/-\([0-9]*\)-g/+\1.g/'
	else
		echo "0.0.0+$(git rev-list --count HEAD).g$(git describe --always --exclude '*' --dirty=.dirty)"
	fi
}

if [ -z "${VERSION:-}" ] && ! git rev-parse --quiet --verify HEAD >/dev/null 2>&1; then
	echo "This is no git checkout, so name the version: make dist VERSION=1.2.3" >&2
	exit 2
fi
version=${VERSION:-$(from_git)}
version=${version#v}
case $version in
[!0-9]* | *[!0-9A-Za-z.+-]*)
	echo "\"$version\" is no version; write it as 1.2.3 or 1.2.3-rc1" >&2
	exit 2
	;;
esac

# Go's library goes into the program, and before these releases it has known faults.
case $(go env GOVERSION) in
go1.26 | go1.26.[0-9] | go1.26.[0-9][!0-9]* | go1.27 | go1.27.[0-2] | go1.27.[0-2][!0-9]* | go1.2[67]rc*)
	if [ -z "${UNPATCHED_GO:-}" ]; then
		echo "$(go env GOVERSION) has known faults in its library. Go fetches a patched release with: GOTOOLCHAIN=go1.27.3 make dist" >&2
		echo "To go on with this one: make dist UNPATCHED_GO=1" >&2
		exit 2
	fi
	;;
esac

dist=${DIST:-dist}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$dist"
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

# The program holds its libraries, so their licences go with it.
notices() {
	go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/benchd | sort -u |
		while read -r module dir; do
			for file in "$dir"/LICEN[CS]E* "$dir"/COPYING* "$dir"/NOTICE*; do
				[ ! -f "$file" ] || { printf '\n==== %s ====\n\n' "$module" && cat "$file"; }
			done
		done
}

name=benchd-$version-$(go env GOOS)-$(go env GOARCH)
tree=$work/$name
mkdir -p "$tree/completions" "$tree/deployments"
# Without cgo the program would build all the same, and see no GPU.
CGO_ENABLED=1 go build -trimpath -ldflags "-s -w -X main.release=v$version" -o "$tree/benchd" ./cmd/benchd
for shell in bash zsh fish; do
	"$tree/benchd" completion $shell >"$tree/completions/benchd.$shell"
done
notices >"$tree/NOTICES"
cp -R README.md LICENSE docs "$tree"
for part in github grafana kubernetes prometheus slurm sweeps systemd tools.sh; do
	cp -R "deployments/$part" "$tree/deployments"
done
chmod -R u+w,go-w,a+rX "$tree"

if tar --version | grep -q GNU; then
	set -- --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH"
else
	set -- --uid 0 --gid 0
fi
tar -C "$work" "$@" -cf "$work/$name.tar" "$name"
gzip -9n <"$work/$name.tar" >"$dist/$name.tar.gz"
set -- "$name.tar.gz"

if command -v dpkg-shlibdeps >/dev/null 2>&1; then
	root=$work/deb
	doc=$root/usr/share/doc/benchd
	# To dpkg, a "-" begins the packager's revision, and a "~" marks a pre-release.
	debian_version=$(echo "$version" | tr - '~')
	architecture=$(dpkg --print-architecture)

	install -D "$tree/benchd" "$root/usr/bin/benchd"
	install -Dm644 "$tree/completions/benchd.bash" "$root/usr/share/bash-completion/completions/benchd"
	install -Dm644 "$tree/completions/benchd.zsh" "$root/usr/share/zsh/vendor-completions/_benchd"
	install -Dm644 "$tree/completions/benchd.fish" "$root/usr/share/fish/vendor_completions.d/benchd.fish"
	install -Dm644 deployments/systemd/benchd.service "$root/lib/systemd/system/benchd.service"
	install -Dm640 deployments/systemd/benchd.env "$root/etc/benchd/benchd.env"
	install -Dm644 deployments/debian/lintian-overrides "$root/usr/share/lintian/overrides/benchd"
	install -D deployments/tools.sh "$root/usr/share/benchd/tools.sh"
	install -d "$root/etc/benchd/sweeps" "$root/DEBIAN" "$doc"
	cp -R "$tree/README.md" "$tree/NOTICES" "$tree/docs" "$doc"
	rm -r "$tree/deployments/systemd" "$tree/deployments/tools.sh"
	cp -R "$tree/deployments" "$doc/examples"
	printf '%s\n' "Copyright (C) The benchd project" "" \
		"benchd is under the Apache License 2.0: see /usr/share/common-licenses/Apache-2.0." \
		"The licences of the libraries inside it are in /usr/share/doc/benchd/NOTICES." >"$doc/copyright"
	printf 'benchd (%s) unstable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n' "$debian_version" "$version" \
		"$(sed -n 's/^Maintainer: //p' deployments/debian/control)" "$(date -Rud "@$SOURCE_DATE_EPOCH")" | gzip -9n >"$doc/changelog.gz"

	# dpkg-shlibdeps wants a source package around it, and warns of NVML's symbols, which are bound late.
	mkdir "$work/debian" && : >"$work/debian/control"
	libraries=$(cd "$work" && dpkg-shlibdeps --warnings=0 -O "$root/usr/bin/benchd")
	sed -e "s/@VERSION@/$debian_version/; s/@ARCHITECTURE@/$architecture/; s/@SIZE@/$(du -sk --apparent-size "$root" | cut -f1)/" \
		-e "s/@LIBRARIES@/${libraries#shlibs:Depends=}/" deployments/debian/control >"$root/DEBIAN/control"
	install deployments/debian/postinst deployments/debian/prerm deployments/debian/postrm "$root/DEBIAN"
	echo /etc/benchd/benchd.env >"$root/DEBIAN/conffiles"
	(cd "$root" && find usr lib -type f -exec md5sum {} + | sort -k2 >DEBIAN/md5sums)

	set -- "$@" "benchd_${debian_version}_$architecture.deb"
	dpkg-deb --root-owner-group -Zxz --build "$root" "$dist/$2" >/dev/null
else
	echo "No .deb is made: that takes a Debian or Ubuntu system with dpkg-dev." >&2
fi

(cd "$dist" && if command -v sha256sum >/dev/null 2>&1; then sha256sum "$@"; else shasum -a 256 "$@"; fi >SHA256SUMS)
for file in "$@" SHA256SUMS; do
	echo "$dist/$file"
done
