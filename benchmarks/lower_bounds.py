"""Install the lowest versions that pyproject.toml declares into a new environment, and use the product there.

python benchmarks/lower_bounds.py ../lowest
python benchmarks/lower_bounds.py ../lowest --extra onnxruntime --depth standard --pin onnxruntime==1.27.0
"""

import argparse
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
BACKENDS = {
    "onnxruntime": "onnxruntime",
    "array-api": "array-api:array_api_strict",
    "paddle": "paddle",
    "jax": "jax",
    "torch": "torch",
    "executorch": "executorch",
}
KERNEL = """
import opconform

@opconform.implements("amax", dtypes=["float32"], ndim=1)
def largest(x):
    return x[:2].max()
"""


def lowest(requirements: list[str]) -> dict[str, str]:
    return {
        requirement.name: f"{requirement.name}=={specifier.version}"
        for requirement in map(Requirement, requirements)
        for specifier in requirement.specifier
        if specifier.operator == ">="
    }


def uses(backends: list[str], depth: str) -> list[tuple[int, str]]:
    """Each command, after the exit status that it must have."""
    return [
        *[(0, f"opconform run -b {name} --depth {depth} --strict --out {name}") for name in backends],
        (0, "opconform --help"),
        (0, "opconform run --help"),
        (2, "opconform run --depth shallow"),
        (0, "opconform schema"),
        (0, "opconform faults"),
        *[(0, f"opconform list {things}") for things in ("backends", "ops", "cases", "dialects")],
        (1, "opconform fuzz -b wrong.py --examples 64 --out found"),
        (0, "opconform validate found"),
        (0, "opconform draft found"),
        (1, "opconform report found --check --out merged"),
        (0, "opconform diff numpy numpy"),
        (0, "pytest found --opconform-backend numpy"),
        (1, "pytest found --opconform-backend wrong.py"),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the environment and the reports")
    parser.add_argument("--extra", action="append", choices=BACKENDS, help="default: onnxruntime, array-api")
    parser.add_argument("--pin", action="append", default=[], help="NAME==VERSION, in place of the lowest")
    parser.add_argument("--depth", default="quick")
    options = parser.parse_args()
    extras, folder = options.extra or ["onnxruntime", "array-api"], options.folder.absolute()

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    optional = project["optional-dependencies"]
    pins = lowest(project["dependencies"] + [one for extra in extras for one in optional[extra]])
    pins |= {"pytest": lowest(optional["dev"])["pytest"]}
    pins |= {Requirement(pin).name: pin for pin in options.pin}
    print(*pins.values())
    venv.create(folder / "venv", with_pip=True)
    python = [str(folder / "venv/bin/python"), "-P", "-m"]
    subprocess.run([*python, "pip", "install", "--quiet", ROOT, *pins.values()], check=True)

    (folder / "wrong.py").write_text(KERNEL)
    surprises = 0
    for status, command in uses(["reference", "numpy", *[BACKENDS[one] for one in extras]], options.depth):
        ran = subprocess.run([*python, *command.split()], cwd=folder, capture_output=True, text=True)
        if ran.returncode == status and "Traceback" not in ran.stderr:
            print(f"ok      {command}", flush=True)
        else:
            surprises += 1
            print(f"FAILED  {command}: exit status {ran.returncode}\n{ran.stdout}{ran.stderr}", flush=True)
    return int(bool(surprises))


if __name__ == "__main__":
    sys.exit(main())
