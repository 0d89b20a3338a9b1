"""Replacing a file. The tests of checkpoints cover crashes and full disks."""

import os
import sys

import pytest

from oarlock.formats.atomic import replacing


@pytest.mark.skipif(sys.platform == "win32", reason="needs modes")
@pytest.mark.parametrize("mode", [0o600, 0o400])
def test_a_draft_has_the_old_files_mode_before_anything_is_written(mode, tmp_path):
    (path := tmp_path / "private").touch(mode)

    with replacing(path) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == mode
        file.write(b"new")

    assert path.read_bytes() == b"new"
