"""Finds out how the process was started, from the functions that its main thread is in."""

import sys
import threading
from types import FrameType


def find_main_thread_frame(module: str, function: str) -> FrameType | None:
    """The innermost call of that function on the main thread's stack, if there is one."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != (module, function):
        frame = frame.f_back
    return frame
