#!/bin/sh
# Builds the Debian package from a folder that holds hermesd and hermesctl, and prints its path.
#
#   packaging/deb/build.sh target/dist [OUTPUT_FOLDER]
#
# REVISION is the Debian revision (default: 1). Needs dpkg-dev.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
checkout=$here/../..
binaries=$(cd "${1:?usage: build.sh BINARY_FOLDER [OUTPUT_FOLDER]}" && pwd)
output=${2:-$checkout/target/deb}

version=$("$binaries/hermesd" --version | cut -d' ' -f2 | tr - '~')-${REVISION:-1}
architecture=$(dpkg --print-architecture)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/debian/hermesd
umask 022

install -D -s -t "$tree/usr/bin" "$binaries/hermesd" "$binaries/hermesctl"
install -D -t "$tree/usr/libexec/hermesd" "$here/each-home"
install -D -m 644 -t "$tree/usr/lib/systemd/system" "$checkout"/systemd/hermesd*
install -D -m 644 -t "$tree/usr/lib/systemd/user" "$checkout"/systemd/user/hermesd*
install -D -m 644 "$checkout/LICENSE" "$tree/usr/share/doc/hermesd/copyright"
for folder in . guides reference; do
    install -D -m 644 -t "$tree/usr/share/doc/hermesd/$folder" "$checkout/docs/$folder"/*.md
done
"$here/../share.sh" "$binaries/hermesctl" "$tree/usr/share"
mv "$tree/usr/share/zsh/site-functions" "$tree/usr/share/zsh/vendor-completions"
gzip -9n "$tree"/usr/share/man/man1/*.1

# A release build carries the bridge inside hermesctl. A debug build looks for it beside itself.
if [ "$(basename "$binaries")" = debug ]; then
    install -m 644 -s "$binaries/libhermesd_native.so" "$tree/usr/bin"
fi

# dpkg-shlibdeps insists on a source package around it.
touch "$work/debian/control"
depends=$(cd "$work" && dpkg-shlibdeps -O "$tree/usr/bin/hermesd" "$tree/usr/bin/hermesctl" 2>"$work/log") || {
    cat "$work/log" >&2
    exit 1
}

install -D -t "$tree/DEBIAN" "$here/postinst" "$here/prerm" "$here/postrm"
sed -e "s/@VERSION@/$version/" -e "s/@ARCHITECTURE@/$architecture/" \
    -e "s/@DEPENDS@/${depends#shlibs:Depends=}/" -e "s/@SIZE@/$(du -sk "$tree/usr" | cut -f1)/" \
    "$here/control" >"$tree/DEBIAN/control"
(cd "$tree" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)

mkdir -p "$output"
package=$(cd "$output" && pwd)/hermesd_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip -z6 --build "$tree" "$package" >&2
echo "$package"
