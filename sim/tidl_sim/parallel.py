"""Using every core. numpy releases the interpreter lock, so threads are enough."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

MAX_WORKERS = 8
_BATCH_VALUES = 1 << 19
_LONG_BATCH_VALUES = 5 << 20


@cache
def _controller() -> Any:
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Whole frames divide better than one matrix product, and results then ignore core count."""
    with _controller().limit(limits=1, user_api="blas"):
        yield


def workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_WORKERS)


def batch_size(largest_tensor: int) -> int:
    """As many frames as keep one tensor in cache."""
    return max(1, min(_BATCH_VALUES // largest_tensor, 256))


def long_batch_size(largest_tensor: int) -> int:
    """Frames for integer kernels, which divide a batch themselves and reuse weights across it."""
    return max(1, min(_LONG_BATCH_VALUES // largest_tensor, 256))


def in_batches(frames: Sequence[int], size: int) -> list[Sequence[int]]:
    return [frames[start : start + size] for start in range(0, len(frames), size)]


def both(first: Callable[[], T], second: Callable[[], R]) -> tuple[T, R]:
    with single_threaded_blas(), ThreadPoolExecutor(1) as pool:
        other = pool.submit(second)
        return first(), other.result()


def ordered_map(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, on all cores, reading only a little ahead."""
    count = workers()
    pending: deque[Future[R]] = deque()
    with single_threaded_blas(), ThreadPoolExecutor(count) as pool:
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in reversed(pending):
                future.cancel()
