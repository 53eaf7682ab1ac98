"""Unpacks Debian's arm64 Python and arm64 wheels in a folder, without root and without changing the system."""

import subprocess
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

_PACKAGES = ("python3", "libstdc++6")
_WHEELS = ("numpy", "numba", "llvmlite", "ml_dtypes", "pytest", "hypothesis")
"""Each in the version that is installed here."""


def _unpack_debian(folder: Path, root: Path) -> None:
    """apt gets a state of its own, in which nothing is installed, so it fetches all that the packages depend on."""
    state = folder / "apt"
    for part in ("lists", "archives"):
        (state / part / "partial").mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    options = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
    }
    apt = ["apt-get", "-qq", *[f"-o{name}={value}" for name, value in options.items()]]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *_PACKAGES], check=True)
    for package in (state / "archives").glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    if not (root / "lib").exists():  # from Debian 13 on, a base package makes this link
        (root / "lib").symlink_to("usr/lib")


def set_up(folder: Path) -> Path:
    """Returns the root of the arm64 system. A stamp is written last, so a set-up that was interrupted is done again."""
    root, stamp = folder / "root", folder / "stamp"
    wheels = [f"{name}=={version(name)}" for name in _WHEELS]
    if stamp.exists() and stamp.read_text().split() == wheels:
        return root
    print(f"Unpacking an arm64 Python in {folder}", file=sys.stderr)
    _unpack_debian(folder, root)
    python = (root / "usr/bin/python3").resolve().name.removeprefix("python")
    platforms = [f"--platform=manylinux{glibc}_aarch64" for glibc in ("_2_28", "_2_27", "2014")]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--upgrade"]
    target = f"--target={root / 'usr/lib/python3/dist-packages'}"
    subprocess.run([*pip, "--only-binary=:all:", f"--python-version={python}", *platforms, target, *wheels], check=True)
    stamp.write_text("\n".join(wheels))
    return root


def describe_cpu(root: Path, part: int, features: Sequence[str]) -> None:
    """LLVM names an Arm CPU from /proc/cpuinfo, and QEMU shows the host's unless the root has one."""
    fields = {"processor": 0, "Features": " ".join(features), "CPU implementer": "0x41", "CPU part": hex(part)}
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text("".join(f"{name}\t: {value}\n" for name, value in fields.items()))
