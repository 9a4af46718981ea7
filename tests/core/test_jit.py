"""The cache of compiled code."""

import os
import shutil
import subprocess
import sys

import pytest
from running import PCAPS, ROOT, need

from trafficd.core.jit import fingerprint

# Prints how many kernels were loaded from the cache, and 1 if anything was compiled, by numba's own counts.
COUNTING = """
import gc, numba
{}
kernels = [k for k in gc.get_objects() if isinstance(k, numba.core.registry.CPUDispatcher)]
print(sum(k.stats.cache_hits.total() for k in kernels), int(any(k.stats.cache_misses for k in kernels)))
"""
ONE_KERNEL = "from trafficd.decode.clock import Clock; Clock().release()"


def loaded_and_compiled(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", COUNTING.format(code)], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return tuple(map(int, done.stdout.split()))


def test_a_second_start_compiles_nothing():
    code = f"import trafficd; list(trafficd.Replay({str(PCAPS)!r}))"
    loaded_and_compiled(code)
    loaded, compiled = loaded_and_compiled(code)
    assert loaded >= 10
    assert not compiled


@pytest.mark.parametrize("suffix", ["nbc", "nbi"], ids=["code", "index"])
@pytest.mark.parametrize("damage", [lambda data: data[:99], lambda data: bytes(len(data))], ids=["cut", "zeroed"])
def test_a_damaged_cache_is_rebuilt(suffix, damage, tmp_path):
    assert loaded_and_compiled(ONE_KERNEL, CACHE_DIRECTORY=str(tmp_path)) == (0, 1)
    (entry,) = tmp_path.rglob(f"*.{suffix}")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [loaded_and_compiled(ONE_KERNEL, CACHE_DIRECTORY=str(tmp_path)) for _ in range(2)] == [(0, 1), (1, 0)]


def test_a_change_in_numbas_private_names_is_not_passed_over():
    code = f"from numba.core.caching import Cache; del Cache._load_overload; {ONE_KERNEL}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "AttributeError" in done.stderr


def test_an_edit_to_any_source_file_changes_the_key(tmp_path):
    package = shutil.copytree(ROOT / "trafficd", tmp_path / "trafficd")
    keys, sources = {fingerprint(package)}, list(package.rglob("*.py"))
    for source in sources:
        source.write_text(source.read_text() + "\n")
        keys.add(fingerprint(package))
    assert len(keys) == len(sources) + 1 > 100


def test_a_warm_cache_is_used_though_read_only(tmp_path):
    assert loaded_and_compiled(ONE_KERNEL, CACHE_DIRECTORY=str(tmp_path)) == (0, 1)
    need("setpriv")
    subprocess.run(["chmod", "-R", "a-w", tmp_path], check=True)
    unprivileged = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []
    command = [*unprivileged, sys.executable, "-c", COUNTING.format(ONE_KERNEL)]
    done = subprocess.run(command, env=os.environ | {"CACHE_DIRECTORY": str(tmp_path)}, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("1 0\n", "")
