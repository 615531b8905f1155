"""Holds a command and all that it starts in a Job Object, on Windows.

No process can leave the job. We have its only handle, so the system ends the job when we end.
"""

import ctypes
import subprocess
import sys
from ctypes import c_int64, c_size_t, c_uint64
from ctypes.wintypes import DWORD, HANDLE
from typing import Any

assert sys.platform == "win32"

CREATE_SUSPENDED = 0x4
"""How a command must be started, so that it is in the job before it can start another."""

_PROCESS_ID_LIST = 3
_EXTENDED_LIMITS = 9
_KILL_ON_JOB_CLOSE = 0x2000
_DIE_ON_UNHANDLED_EXCEPTION = 0x400  # a crash would otherwise wait behind a dialog
_MOST_LISTED = 1024

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = HANDLE
_ntdll = ctypes.WinDLL("ntdll")


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("user_times", c_int64 * 2),
        ("flags", DWORD),
        ("working_set", c_size_t * 2),
        ("active_processes", DWORD),
        ("affinity", c_size_t),
        ("classes", DWORD * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (("basic", _BasicLimits), ("io", c_uint64 * 6), ("memory", c_size_t * 4))


class _ProcessIds(ctypes.Structure):
    _fields_ = (("assigned", DWORD), ("listed", DWORD), ("pids", c_size_t * _MOST_LISTED))


class JobObject:
    """Takes in a suspended command and lets it run, or raises `OSError`."""

    def __init__(self, popen: subprocess.Popen[bytes]) -> None:
        self._popen = popen
        self._handle = HANDLE(_checked(_kernel32.CreateJobObjectW(None, None)))
        limits = _ExtendedLimits()
        limits.basic.flags = _KILL_ON_JOB_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION
        process = HANDLE(popen._handle)  # type: ignore[attr-defined]
        try:
            _checked(
                _kernel32.SetInformationJobObject(
                    self._handle, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
                )
            )
            _checked(_kernel32.AssignProcessToJobObject(self._handle, process))
            # `subprocess` has closed the handle that ResumeThread would need.
            if status := _ntdll.NtResumeProcess(process):
                raise ctypes.WinError(_ntdll.RtlNtStatusToDosError(status))
        except OSError:
            self.close()
            raise

    async def refresh(self) -> None:
        """Do nothing: the system keeps the list."""

    def signal(self, *, force: bool) -> None:
        """Kill every process. Windows has no gentler way for a program without a window."""
        _kernel32.TerminateJobObject(self._handle, 1)

    def has_ended(self) -> bool:
        return not self.survivors() and self._popen.poll() is not None

    def survivors(self) -> list[int]:
        ids = _ProcessIds()  # a longer list is an error, but this much of it is still filled in
        _kernel32.QueryInformationJobObject(
            self._handle, _PROCESS_ID_LIST, ctypes.byref(ids), ctypes.sizeof(ids), None
        )
        return list(ids.pids[: ids.listed])

    def close(self) -> None:
        _kernel32.CloseHandle(self._handle)


def _checked(result: Any) -> Any:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
