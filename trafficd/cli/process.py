"""Settings of the whole process, which a command may make and a library may not."""

import ctypes
import gc
import os
import platform
import signal
import sys

TRIM_THRESHOLD, MMAP_THRESHOLD, ARENA_MAX = -1, -3, -8  # from malloc.h
FATAL_SIGNALS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU", "SIGBREAK")


def prepare() -> None:
    """Tune the interpreter and the allocator for work in large batches. Call this before numpy is imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads only spin on matrices as small as ours
    gc.set_threshold(200_000)  # importing numba makes many objects and no garbage
    sys.setswitchinterval(2e-4)  # a thread that returns from a kernel should not idle long for the GIL
    if platform.libc_ver()[0] == "glibc":  # or each batch's memory goes back to the system, to be zeroed again
        for option, value in ((TRIM_THRESHOLD, 1 << 27), (MMAP_THRESHOLD, 1 << 25), (ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def exit_in_order_on_signals() -> None:
    """So that unfinished files are removed. A signal that is being ignored, as under `nohup`, stays so."""
    for number in signal.Signals:
        if number.name in FATAL_SIGNALS and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))


def prepare_to_exit() -> None:
    """Skip the last garbage collection, which would spend a tenth of a second on what is about to vanish."""
    gc.freeze()
