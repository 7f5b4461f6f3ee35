"""Returns freed memory to the system, so that a long-running program does not keep growing.

Without this, a scheduler under churn grows by megabytes a minute while its data hardly grows. The causes:

- Each TLS connection has a read buffer of 256 KiB, of which it uses the first pages. glibc maps such a block
  on its own, but once one is freed it raises its threshold and takes the next from the heap. There, later
  allocations touch the unused pages, which then stay resident.
- Python frees old reference cycles, and empties its lists of spare tuples, only in a full collection. It
  starts one when the number of objects has grown by a quarter, which a steady program rarely reaches.
- glibc keeps free pages in the middle of its heap until it is asked to trim them, and gives each thread a
  heap of its own.
"""

import asyncio
import ctypes
import gc
import platform
import time

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # from glibc's malloc.h
_MMAP_THRESHOLD_BYTES = 128 * 1024  # glibc's default. Setting it keeps it from rising
_SHORTEST_INTERVAL_SECONDS = 20.0
# A round stops the event loop, so a large program tidies more rarely: after 0.1 s it waits 100 s.
_INTERVAL_PER_SECOND_OF_WORK = 1000


async def keep_level() -> None:
    libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
    if libc:
        libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_ARENA_MAX, 1)
    gc.freeze()  # the imported modules stay for good, and walking them would be most of each round
    took = 0.0
    while True:
        await asyncio.sleep(max(_SHORTEST_INTERVAL_SECONDS, took * _INTERVAL_PER_SECOND_OF_WORK))
        began = time.thread_time()
        gc.collect()
        if libc:
            libc.malloc_trim(0)
        took = time.thread_time() - began
