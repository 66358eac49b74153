"""The built wheel holds all that a run needs, and takes no top-level name but its own."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = ("adapters", "cases", "harness", "kernels", "reference", "reports", "simulator")


def test_the_wheel_runs_in_a_folder_with_clashing_names(project, tmp_path_factory):
    work = tmp_path_factory.mktemp("wheel")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, work / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, work / "source")
    sources = {
        file.relative_to(work / "source").as_posix().removeprefix("harness/")
        for name in PACKAGES
        for file in (work / "source" / name).rglob("*.*")
    }
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", work, work / "source"]
    subprocess.run(build, check=True, capture_output=True, cwd=work)
    with zipfile.ZipFile(next(work.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == {
            f"opconform/{s}" for s in sources
        }
        wheel.extractall(work / "site")

    for name in ("adapters.py", "reports/__init__.py", "cases.py", "reference.py"):
        project.write(name, "raise SystemExit('the user\\'s own module was imported')")
    # Without `site`, the editable install is out of sight, and the dependencies come by PYTHONPATH.
    libraries = [entry for entry in sys.path if entry.endswith("site-packages")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(work / "site"), *libraries])}
    command = [
        sys.executable,
        "-S",
        "-m",
        "opconform",
        "run",
        "-b",
        "numpy",
        "--op",
        "mean",
        "--depth",
        "quick",
    ]
    ran = subprocess.run(command, cwd=project.path, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert (project.path / "conformance-report/index.html").exists()
