"""Part of a test in a process of its own, which shares nothing with the test but a pipe."""

import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection


@contextmanager
def apart(function: Callable[..., object], *args: object) -> Iterator[Connection]:
    """Run `function(pipe, *args)`, and yield the pipe's other end. Leaving kills the process.

    If the function raises, its traceback is in the captured output and `recv` raises `EOFError`.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=function, args=(theirs, *args))
    process.start()
    theirs.close()
    with ours:
        try:
            yield ours
        finally:
            process.kill()
            process.join()
