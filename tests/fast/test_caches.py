"""A cache that is missing, read-only or damaged costs a compile, and nothing else."""

import errno
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

import outrider
from outrider.fast.caching import cache_for

SCRIPT = """
import numpy as np
from outrider.fast.kernels import compiling, layers, program
notice, x = compiling.compile_notice(), np.array([-1, 2], np.float32)
program.Program().add(layers.relu, 1, 2, x, 0.5)()
print(x.tolist(), layers.relu.compiled.cache_hits, notice[:9])
"""


def flip_a_middle_byte(data):
    middle = len(data) // 3
    return data[:middle] + bytes([data[middle] ^ 255]) + data[middle + 1 :]


DAMAGES = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: np.random.default_rng(0).bytes(len(data)),
    "one byte": flip_a_middle_byte,
}


@pytest.fixture
def triple(monkeypatch):
    """Each call stands for a new process, and gives its result and whether the cache served it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "cache")
    Path("tripling.py").write_text("def triple(x):\n    return 3 * x\n")
    function = runpy.run_path("tripling.py", run_name=__name__)["triple"]

    def call(x):
        compiled = numba.njit(function)
        compiled._cache = cache_for(function)
        return compiled(x), bool(compiled.stats.cache_hits)

    return call


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_is_compiled_again_and_replaced(triple, suffix, damage):
    assert triple(2) == (6, False)
    (file,) = Path("cache").rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [triple(2), triple(2)] == [(6, False), (6, True)]


def test_runs_that_write_at_once_do_not_get_each_others_code(triple):
    triple(2)
    (index,) = Path("cache").rglob("*.nbi")
    first_runs = index.read_bytes()
    index.unlink()  # the second run looked before the first had written, so takes the same name
    triple(0.5)
    index.write_bytes(first_runs)
    assert [triple(2), triple(2), triple(0.5)] == [(6, False), (6, True), (1.5, False)]


def test_a_full_disk_stops_nothing(triple, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", refuse)
    assert triple(2) == (6, False)


@pytest.mark.parametrize(
    ("home", "endings"), [("home", ["0 Compiling", "1 "]), ("outrider/py.typed", ["0 Each run "])]
)
def test_kernels_are_cached_and_need_no_writable_install(home, endings):
    shutil.copytree(Path(outrider.__file__).parent, "outrider", ignore=lambda *_: ["__pycache__"])
    for folder in ("fast", "fast/kernels"):
        Path("outrider", folder, "__pycache__").touch()  # not even root can write into a file
    environment = {**os.environ, "XDG_CACHE_HOME": str(Path(home).resolve()), "NUMBA_CACHE_DIR": ""}
    for ending in endings:
        said = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
        assert said == f"[-0.5, 2.0] {ending}\n"
