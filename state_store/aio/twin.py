"""Async methods made from blocking ones, with the same signatures and docstrings."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial, wraps
from types import CoroutineType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from state_store.aio.workers import Workers

B = TypeVar("B")
T = TypeVar("T")
P = ParamSpec("P")


class Twin(Generic[B]):
    def __init__(self, blocking: B, workers: Workers) -> None:
        self._blocking = blocking
        self._workers = workers


def reading(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], CoroutineType[Any, Any, T]]:
    @wraps(method)
    async def twin(self: Twin[Any], /, *args: P.args, **keywords: P.kwargs) -> T:
        return await self._workers.read(method, self._blocking, *args, **keywords)

    return twin  # type: ignore[return-value]


def writing(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], CoroutineType[Any, Any, T]]:
    @wraps(method)
    async def twin(self: Twin[Any], /, *args: P.args, **keywords: P.kwargs) -> T:
        return await self._workers.write(method, self._blocking, *args, **keywords)

    return twin  # type: ignore[return-value]


def iterating(
    method: Callable[Concatenate[Any, P], Iterator[T]],
) -> Callable[Concatenate[Any, P], AsyncIterator[T]]:
    @wraps(method)
    def twin(self: Twin[Any], /, *args: P.args, **keywords: P.kwargs) -> AsyncIterator[T]:
        # The work starts at the first step, and by then the caller may have reused a dict.
        given: Any = {
            name: dict(it) if isinstance(it, dict) else it for name, it in keywords.items()
        }
        return self._workers.iterate(partial(method, self._blocking, *args, **given))

    return twin
