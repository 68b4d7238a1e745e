"""The source of the first release, from its commit."""

import subprocess
import tarfile

from tests.support import ROOT

RELEASE = "692f14f"


def extract_release(folder):
    """Returns False if this checkout lacks the commit."""
    archive = folder / "source.tar"
    command = ["git", "archive", "-o", archive, RELEASE, "turnfold", "worker", "models", "migrations"]
    if subprocess.run(command, cwd=ROOT, capture_output=True).returncode:
        return False
    with tarfile.open(archive) as source:
        source.extractall(folder, filter="data")
    return True
