#!/bin/sh
# Runs the binary of an image that make image has built, as its own user on a
# read-only root. It needs root, for the mount.
set -eu
image=$1
for arch in amd64 arm64; do
	buildah manifest inspect "$image" | grep -q "\"architecture\": \"$arch\""
done
container=$(buildah from --pull-never "$image")
trap 'buildah rm "$container" >/dev/null' EXIT
test "$(buildah inspect --format '{{.OCIv1.Config.User}} {{.OCIv1.Config.Entrypoint}}' "$container")" = '65534:65534 [/recommender]'
root=$(buildah mount "$container")
grep -q 'BEGIN CERTIFICATE' "$root/etc/ssl/certs/ca-certificates.crt"
unshare --mount sh -euc '
	mount --bind "$1" "$1"
	mount -o remount,bind,ro "$1"
	chroot --userspec=65534:65534 "$1" /recommender /recommender --version
' sh "$root"
