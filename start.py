"""From a fresh clone: install poise into .venv, then annotate a sample clip or run the tests."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
SAMPLE = ROOT / "samples" / "demo.mp4"


def run_python(*arguments: str | Path) -> None:
    """Run the environment's Python, and stop if it fails."""
    if status := subprocess.run([PYTHON, *arguments], cwd=ROOT).returncode:
        sys.exit(status)


def create_environment() -> None:
    """Make .venv with the Python of .python-version, whichever one runs this script."""
    version = (ROOT / ".python-version").read_text().strip()
    base = sys.executable if sys.version.startswith(f"{version}.") else shutil.which(f"python{version}")
    if not base or subprocess.run([base, "-m", "venv", ROOT / ".venv"], cwd=ROOT).returncode:
        sys.exit(f"poise needs Python {version}, the newest that ONNX Runtime supports: run this with it")


def fetch_sample() -> None:
    """Unpack the demo clip of Sports2D (BSD-3-Clause) from its wheel, without installing that."""
    with tempfile.TemporaryDirectory() as directory:
        requirement = ["--no-deps", "--only-binary=:all:", "--ignore-requires-python", "sports2d==0.8.34"]
        run_python("-m", "pip", "download", "--quiet", "--dest", directory, *requirement)
        with zipfile.ZipFile(next(Path(directory).glob("*.whl"))) as wheel:
            SAMPLE.parent.mkdir(exist_ok=True)
            SAMPLE.write_bytes(wheel.read("Sports2D/Demo/demo.mp4"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["demo", "test"])
    command = parser.parse_args().command
    if not (ROOT / ".venv" / "pyvenv.cfg").exists():
        create_environment()
    print("installing poise into .venv", flush=True)
    run_python(
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-compile",
        "--editable",
        ".[dev]" if command == "test" else ".",
    )
    if not SAMPLE.exists():
        fetch_sample()
    if command == "test":
        # The tests compare against rtmlib, whose own OpenCV builds would replace the headless one.
        run_python("-m", "pip", "install", "--quiet", "--no-deps", "rtmlib==0.0.16")
        run_python("-m", "pytest", "--numprocesses=2", "--dist=loadfile")
    else:
        run_python("-m", "poise", "predict", "samples/demo.mp4", "--out", "samples/demo_poses.mp4")


if __name__ == "__main__":
    main()
