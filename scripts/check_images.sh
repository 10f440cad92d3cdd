#!/usr/bin/env bash
# Build both Dockerfiles without a container engine or an image registry, then run the compose file's services in the
# built images, through all three kinds of training.
#
# Needs root on Debian, with buildah, debootstrap and what `tests/deployment` needs.
#   TORCH_WHEEL=FILE  install this torch, such as a CPU build, in place of the default of several gigabytes
#   WORK=FOLDER       keep the base system and the images here; otherwise they are deleted at the end
#   PYTHON=PROGRAM    the Python that runs the tests
set -euo pipefail
cd "$(dirname "$0")/.."

work=${WORK:-$(mktemp -d)}
[ -n "${WORK:-}" ] || trap 'rm -rf --one-file-system "$work"' EXIT
mkdir -p "$work"
export BUILDAH_ISOLATION=chroot CONTAINERS_STORAGE_CONF=$work/storage.conf
printf '[storage]\ndriver = "vfs"\ngraphroot = "%s/images"\nrunroot = "%s/run"\n' "$work" "$work" > "$work/storage.conf"

# Debian's Python stands in for the official image.
if ! buildah inspect --type image localhost/base > /dev/null 2>&1; then
    [ -x "$work/rootfs/usr/bin/python3" ] ||
        debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$work/rootfs"
    rm -f "$work"/rootfs/var/cache/apt/archives/*.deb
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$work/rootfs" /
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit --quiet --rm "$container" localhost/base
fi

# The builds trust this machine's certificates, and skip compiling bytecode, which would take most of their time.
certificates=/etc/ssl/certs/ca-certificates.crt
printf '[global]\ncert = %s\ntimeout = 180\ncompile = no\n' "$certificates" > "$work/pip.conf"
options=(--pull-never --build-arg BASE_IMAGE=localhost/base)
options+=(--volume "$certificates:$certificates:ro" --volume "$work/pip.conf:/etc/pip.conf:ro")
if [ -n "${TORCH_WHEEL:-}" ]; then
    wheel=$(basename "$TORCH_WHEEL")
    mkdir -p "$work/index/torch"
    cp "$TORCH_WHEEL" "$work/index/torch/"
    echo "<a href=\"$wheel\">$wheel</a>" > "$work/index/torch/index.html"
    options+=(--volume "$work/index:/mnt:ro" --build-arg TORCH_INDEX_URL=file:///mnt)
fi

# The tests find an image by its Dockerfile and its target.
buildah build "${options[@]}" --file Dockerfile --target api --tag localhost/dockerfile-api .
buildah build "${options[@]}" --file Dockerfile --target worker --tag localhost/dockerfile-worker .
buildah build "${options[@]}" --file Dockerfile.gpu --target worker --tag localhost/dockerfile.gpu-worker .

for variant in cpu gpu; do
    TEST_IN_IMAGES=$variant "${PYTHON:-.venv/bin/python}" -m pytest -m slow tests/deployment/test_stack.py
done
