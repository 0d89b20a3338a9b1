"""Keeps a suite of cases as one .tar.xz, the form that fixtures take.

    python -m tools.differential.archives FOLDER_OF_CASES SUITE.tar.xz

Save the cases' arrays uncompressed (`np.savez`): one stream over the whole suite compresses far better.
"""

import io
import sys
import tarfile
from pathlib import Path


def pack(root: Path, archive: Path) -> None:
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "w:xz", preset=9) as tar:
        for path in sorted(filter(Path.is_file, root.rglob("*")), key=lambda path: (path.name, path)):
            member = tarfile.TarInfo(path.relative_to(root).as_posix())  # No owner and no date.
            member.size = path.stat().st_size
            tar.addfile(member, io.BytesIO(path.read_bytes()))


def unpack(archive: Path, into: Path) -> Path:
    with tarfile.open(archive) as tar:
        tar.extractall(into, filter="data")
    return into


def case_names(archive: Path) -> list[str]:
    with tarfile.open(archive) as tar:
        return sorted(name.removesuffix("/case.json") for name in tar.getnames() if name.endswith("/case.json"))


if __name__ == "__main__":
    pack(*map(Path, sys.argv[1:]))
