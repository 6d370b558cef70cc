"""Lets everything else on the device go first."""

import os
import sys
import threading
from contextlib import suppress

_LOWEST_NICE = 19
_DARWIN_THREAD, _DARWIN_BACKGROUND = 3, 0x1000
_WINDOWS_THIS_THREAD, _WINDOWS_LOWEST = -2, -2


def lower_priority() -> None:
    """Lowers the calling thread for good, where the system allows. On Linux, its new threads inherit that."""
    with suppress(OSError):
        if sys.platform == "win32":
            import ctypes

            ctypes.windll.kernel32.SetThreadPriority(ctypes.c_void_p(_WINDOWS_THIS_THREAD), _WINDOWS_LOWEST)
        elif sys.platform == "darwin":
            os.setpriority(_DARWIN_THREAD, 0, _DARWIN_BACKGROUND)
        elif sys.platform in ("linux", "android"):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _LOWEST_NICE)
