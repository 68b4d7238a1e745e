import shutil
import subprocess
import sys
import zipfile

import yaml

from tests.support import ROOT

MAPPED = ("migrations", "models", "worker")


def test_the_wheel_holds_every_module_and_data_file_under_one_name(tmp_path):
    # Without the links, as in a checkout on a system that has none.
    source = tmp_path / "source"
    for folder in ("turnfold", *MAPPED):
        links = [path.name for path in (ROOT / folder).iterdir() if path.is_symlink()]
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", *links))
    expected = {
        str(path.relative_to(source / "turnfold" if path.is_relative_to(source / "turnfold") else source))
        for path in source.rglob("*")
        if path.suffix in (".py", ".sql", ".txt", ".typed", ".gz") or path.parent.name == "static"
    }
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    done = subprocess.run([sys.executable, "-c", build], cwd=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert any(name.endswith(".sql") for name in packed)
    assert {f"turnfold/{name}" for name in expected} - packed == set()
    assert {name.partition("/")[0] for name in packed} == {"turnfold"}


def test_compose_publishes_on_loopback_only_and_checks_every_lasting_service():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert len(ports) == 4
    assert all(port.startswith("127.0.0.1:") for port in ports)
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]
    assert not {"ports", "container_name"} & services["worker"].keys(), "workers must scale"
