"""A script in the place of nvidia-smi."""


def fake_driver(folder, script):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "nvidia-smi").chmod(0o755)


def list_three_gpus(folder):
    lines = "".join(f"echo '{index}, GPU-{uuid}, NVIDIA L4, 23034'\n" for index, uuid in enumerate("abc"))
    fake_driver(folder, f'case "$1" in *driver_version*) echo 580.1;; *)\n{lines};; esac')
