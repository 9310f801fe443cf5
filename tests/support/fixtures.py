"""What release 0.1.0 stored. See tests/fixtures/README.md."""

import tarfile

from tests.support.processes import ROOT

FIXTURES = ROOT / "tests/fixtures"


def unpack_version_1(folder):
    with tarfile.open(FIXTURES / "formats-v1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder
