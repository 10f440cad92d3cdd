"""A frozen release says nothing of the machine that it was frozen on."""

import io
import tarfile

import numpy as np
import pytest
import safetensors.numpy

from tests.releases.support.leaks import leaks


def test_no_file_holds_a_path_a_host_or_a_user(release):
    assert leaks(release.folder) == []


@pytest.mark.parametrize(
    ("content", "owner", "what"),
    [
        (b'{"base_model_name_or_path": "/data/models/base"}', "", "a path"),
        (b'{"log": "Loading.\\n/opt/venv/lib/x.py:3: UserWarning"}', "", "a path"),
        (safetensors.numpy.save({"w": np.ones(4)}, {"from": "/srv/cache/base"}), "", "a path"),
        (b"Attempt 1 started on laptop.", "", "a host"),
        (b'{"host": "laptop"}', "", "a host"),
        (b"Scores come from http://10.1.2.3:8001.", "", "an address"),
        (b"ALTER TABLE jobs OWNER TO alice;", "", "an owner"),
        (b"", "alice", "an owner"),
    ],
    ids=["config", "log", "safetensors", "event", "event-data", "address", "table", "archive"],
)
def test_a_leak_is_found_inside_an_archive(tmp_path, content, owner, what):
    member = tarfile.TarInfo("file")
    member.size, member.uname = len(content), owner
    with tarfile.open(tmp_path / "files.tar.xz", "w:xz") as archive:
        archive.addfile(member, io.BytesIO(content))
    (found,) = leaks(tmp_path)
    assert f"holds {what}" in found
