"""Install PufferLib into this Python, with its CartPole alone. It needs x86 Linux, gcc and g++.

Its own installer fetches several libraries from GitHub. The one that CartPole links is in the
source archive.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import torch

CARTPOLE = "pufferlib/ocean/cartpole"
PATHS, TORCH = sysconfig.get_paths(), Path(torch.__file__).parent


def build(module, compiler, headers, *inputs):
    flags = ["-O3", "-shared", "-fPIC", "-w", *(f"-I{e}" for e in [PATHS["include"], *headers])]
    subprocess.run([compiler, *flags, *inputs, "-o", f"{PATHS['platlib']}/{module}.so"], check=True)


with tempfile.TemporaryDirectory() as folder:
    # pip unpacks the archive to run its setup.py, which NO_OCEAN stops before any download.
    options = "--no-deps", "--no-build-isolation", "--no-clean", "--dest", folder
    command = [sys.executable, "-m", "pip", "download", *options, "pufferlib==3.0.0"]
    variables = os.environ | {"TMPDIR": folder, "NO_OCEAN": "1"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    source = next(Path(folder).glob("pip-download-*/pufferlib*"), None) or sys.exit(done.stderr)
    shutil.copytree(source / "pufferlib", f"{PATHS['platlib']}/pufferlib", dirs_exist_ok=True)

    raylib = source / "raylib-5.5_linux_amd64"
    inputs = source / CARTPOLE / "binding.c", raylib / "lib/libraylib.a", "-lm"
    build(f"{CARTPOLE}/binding", "gcc", [np.get_include(), raylib / "include"], *inputs)

    headers = [TORCH / "include", TORCH / "include/torch/csrc/api/include"]
    inputs = "-std=c++20", source / "pufferlib/extensions/pufferlib.cpp", f"-L{TORCH}/lib"
    build("pufferlib/_C", "g++", headers, *inputs, "-lc10", "-ltorch_cpu")
