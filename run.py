"""Set up a virtual environment in .venv, then run the demo or the tests in it.

python run.py demo [EXPERIMENT OPTIONS]
python run.py test [PYTEST OPTIONS]
python run.py install [EXTRA ...]
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT, UV_ENVIRONMENT = ROOT / ".venv", ROOT / ".uv"
SCRIPTS = "Scripts" if os.name == "nt" else "bin"
PYTHON = ENVIRONMENT / SCRIPTS / ("python.exe" if os.name == "nt" else "python")
BACKENDS = ("tensorflow", "jax", "torch")
NO_TESTS_SELECTED = 5  # pytest's exit status
XDIST_OPTIONS = ("--numprocesses=logical", "--maxprocesses=8", "--dist=worksteal")
TEST_VARIABLES = {
    # The tests' tolerances are those of a CPU's float32. benchmarks/gpu.py checks a GPU.
    "CUDA_VISIBLE_DEVICES": "-1",
    "JAX_PLATFORMS": "cpu",
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "KERAS_TORCH_DEVICE": "cpu",
    "PYTHONDONTWRITEBYTECODE": "",  # many tests start Python
    "OMP_NUM_THREADS": "1",  # the workers run concurrently, and OpenMP's idle threads spin
    "TF_NUM_INTRAOP_THREADS": "1",
    # glibc keeps freed memory, as in the commands, which spares the page faults.
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x7fffffff",
}


def run_installer(*command: str | Path) -> None:
    if subprocess.call(command, cwd=ROOT):
        sys.exit("The installation failed; the installer's message is above.")


def get_uv() -> str | Path:
    """The uv on PATH, or else a copy that is installed into .uv."""
    scripts = UV_ENVIRONMENT / SCRIPTS
    if uv := shutil.which("uv") or shutil.which("uv", path=scripts):
        return uv
    venv.create(UV_ENVIRONMENT, symlinks=os.name != "nt", with_pip=True)
    run_installer(scripts / "python", "-m", "pip", "install", "--quiet", "uv")
    return scripts / "uv"


def install_project(extras: list[str]) -> int:
    """Install the checkout at the versions of constraints.txt. uv skips what is already installed."""
    uv, version = get_uv(), (ROOT / ".python-version").read_text().strip()
    installed = subprocess.check_output([PYTHON, "--version"], text=True) if PYTHON.exists() else ""
    if not installed.startswith(f"Python {version}."):
        print(f"Installing into {ENVIRONMENT}, with Python {version}. This takes a minute or more, once.")
        run_installer(uv, "venv", "--quiet", "--clear", "--seed", "--python", version, ENVIRONMENT)
    requirement = f".[{','.join(extras)}]"
    run_installer(
        uv,
        "pip",
        "install",
        "-q",
        "--compile-bytecode",
        "--python",
        PYTHON,
        "-c",
        "constraints.txt",
        "-e",
        requirement,
    )
    return 0


def run_demo(options: list[str]) -> int:
    install_project([])
    return subprocess.call(
        [PYTHON, "-m", "caps_keras.experiments", "asl_dw_vs_sc", "--data", "sample", *options]
    )


def run_tests(options: list[str]) -> int:
    install_project(["test"])
    codes = set()
    with tempfile.TemporaryDirectory() as jax_cache:  # the workers and their subprocesses compile alike
        for backend in BACKENDS:
            print(f"--- {backend} ---", flush=True)
            command = [PYTHON, "-m", "pytest", "-q", "-p", "no:cacheprovider", *XDIST_OPTIONS, *options]
            variables = {"KERAS_BACKEND": backend, "JAX_COMPILATION_CACHE_DIR": jax_cache, **TEST_VARIABLES}
            codes.add(subprocess.call(command, cwd=ROOT, env=os.environ | variables))
    return int(codes - {NO_TESTS_SELECTED} != {0})


COMMANDS = {"demo": run_demo, "test": run_tests, "install": install_project}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    try:
        sys.exit(COMMANDS[sys.argv[1]](sys.argv[2:]))
    except KeyboardInterrupt:
        sys.exit(130)
