"""Runs the kernel tests and recorded models on an emulated CPU: 64-bit ARM, or x86-64 without AVX.

    python -m tools.emulate aarch64 [--cases FOLDER_OR_ARCHIVE ...] [--tests PYTEST_ARGUMENTS] [--every N]

It needs x86-64 Debian with the package qemu-user, but not root. For ARM, the first run unpacks Debian's Python and the
dependencies' wheels into --work. `--cases` takes what `tools.differential.compare` does.
"""

import argparse
import importlib.metadata
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ["llvmlite", "numpy", "platformdirs", "protobuf", "safetensors", "pytest"]
TESTS = (
    "tests/kernels tests/cpu tests/safety/test_random_graphs.py tests/safety/test_recorded_models.py "
    "tests/engine/test_threads.py "
    "-k 'not width and not bits'"  # Only the emulated CPU's own vectors.
)
FOR_THE_HOST = {"OARLOCK_ISA", "OPENBLAS_CORETYPE"}  # They may choose instructions that the emulated CPU lacks.
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
DESCRIBE = "from oarlock.backends.cpu.codegen.target import host_target as t; print(t().triple, t().cpu, t().int8_dot)"


def arm_python(cpu: str, work: Path) -> tuple[list[str], list[Path]]:
    """The command that starts it, and where its packages are."""
    system, packages = work / "system", work / "packages"
    python = system / "usr/bin/python3"
    if not python.exists():
        unpack_debian(system, work / "apt", ["python3", "libstdc++6"])
    if not packages.exists():
        pinned = [f"{name}=={importlib.metadata.version(name)}" for name in PACKAGES]
        platforms = [f"--platform=manylinux_2_{glibc}_aarch64" for glibc in range(17, 37)]
        wheels = ["--only-binary=:all:", f"--python-version={python.resolve().name.removeprefix('python')}", *platforms]
        run(sys.executable, "-m", "pip", "install", "-q", f"--target={packages}", *wheels, *pinned)
    return ["qemu-aarch64", "-cpu", cpu, "-L", str(system), str(python)], [packages]


def old_x86_python(work: Path) -> tuple[list[str], list[Path]]:
    """Nehalem is the oldest CPU that NumPy's wheels run on."""
    return ["qemu-x86_64", "-cpu", "Nehalem", sys.executable], []


def unpack_debian(into: Path, state: Path, names: list[str]) -> None:
    """Keeps apt's state apart, so that nothing on this machine changes."""
    for folder in ("lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "Dir::State::Lists": state / "lists",
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    run(*apt, "update")
    run(*apt, "install", "--download-only", "--no-install-recommends", *names)
    for package in (state / "archives").glob("*.deb"):
        run("dpkg-deb", "--extract", str(package), str(into))


def collect(arguments: list[str], environment: dict[str, str]) -> list[str]:
    command = [sys.executable, *PYTEST, "--collect-only", *arguments]
    listing = subprocess.run(command, cwd=ROOT, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [line for line in listing.splitlines() if "::" in line]


def run(*command: str) -> None:
    subprocess.run(command, check=True)


MACHINES = {
    "aarch64": partial(arm_python, "cortex-a53"),  # It has nothing newer than ARMv8.0.
    "aarch64-dot": partial(arm_python, "max,sve=off"),  # With the dot products of int8 and bfloat16.
    "x86_64": old_x86_python,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("machine", choices=MACHINES)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "oarlock-emulation"))
    parser.add_argument("--tests", default=TESTS, help="pytest's arguments, as one string; '' for no tests")
    parser.add_argument("--every", type=int, default=5, help="run one test in this many; each takes some seconds")
    parser.add_argument("--cases", type=Path, nargs="*", default=[])
    args = parser.parse_args()
    if not shutil.which(emulator := f"qemu-{args.machine.partition('-')[0]}"):
        parser.error(f"{emulator} is missing; install Debian's qemu-user")

    args.work.mkdir(mode=0o700, parents=True, exist_ok=True)
    python, packages = MACHINES[args.machine](args.work.resolve())
    environment = {name: value for name, value in os.environ.items() if name not in FOR_THE_HOST} | {
        "PYTHONPATH": os.pathsep.join(map(str, [ROOT / "src", *packages])),
        "OARLOCK_CACHE_DIR": str(args.work.resolve()),
        "OARLOCK_TEST_SEEDS": os.environ.get("OARLOCK_TEST_SEEDS", "8"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # Importing them would take minutes.
        "OPENBLAS_NUM_THREADS": "1",
    }
    steps = [["-c", DESCRIBE]]
    if args.tests:
        chosen = collect(shlex.split(args.tests), environment | {"PYTHONPATH": str(ROOT / "src")})[:: args.every]
        steps.append([*PYTEST, "--tb=short", "--assert=plain", *chosen])
    steps += [["-m", "tools.differential.compare", str(cases.resolve())] for cases in args.cases]
    failures = [subprocess.run([*python, *step], cwd=ROOT, env=environment).returncode != 0 for step in steps]
    return int(any(failures))


if __name__ == "__main__":
    sys.exit(main())
