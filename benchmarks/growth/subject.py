"""One filled store, and what the operations need to know of it."""

import asyncio
import inspect
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from functools import cached_property
from itertools import count

from benchmarks.growth.stores import BLOCK, SHAPES, block, order, tables_of
from state_store import connect, connect_async
from state_store.aio.twin import Twin

_namespaces = count()


class Awaited:
    """An async object whose calls are run to their end on one loop."""

    def __init__(self, loop, target):
        self._loop, self._target = loop, target

    def __getattr__(self, name):
        method = getattr(self._target, name)
        return lambda *args, **keywords: self._finish(method(*args, **keywords))

    def _finish(self, result):
        if isinstance(result, AsyncIterator):
            result = _listed(result)
        if inspect.isawaitable(result):
            result = self._loop.run_until_complete(result)
        if isinstance(result, Twin | AbstractAsyncContextManager) or hasattr(result, "wait"):
            return Awaited(self._loop, result)
        return result

    def __enter__(self):
        return Awaited(self._loop, self._loop.run_until_complete(self._target.__aenter__()))

    def __exit__(self, *error):
        self._loop.run_until_complete(self._target.__aexit__(*error))


async def _listed(items):
    return [item async for item in items]


class Subject(ExitStack):
    def __init__(self, url, folder, shape, n, awaited):
        super().__init__()
        self.folder, self.n, self.awaited = folder, n, awaited
        self.namespace = self.fresh_name()
        self.url = url.format(namespace=self.namespace)
        self.tables = tables_of(shape, n)
        self._loop = asyncio.new_event_loop()
        self.callback(self._loop.close)
        with connect(self.url, self.tables, namespace=self.namespace) as store:
            store.migrate()
            SHAPES[shape](store, n)
            #: The tip as it was filled, and as the operations have left it.
            self.top = self.tip = store.tip()
        self.middle = self.top // 2
        self.store = self.enter_context(self.open())

    @contextmanager
    def open(self, **settings):
        settings = {"entities": self.tables, "namespace": self.namespace} | settings
        if self.awaited:
            opening = Awaited(self._loop, connect_async(self.url, **settings))
        else:
            opening = connect(self.url, **settings)
        with opening as store:
            yield store

    @cached_property
    def server(self):
        from tests.support.servers.grpc import Served

        return self.enter_context(Served(self.url, "--namespace", self.namespace))

    def next(self):
        """The block above the tip, which the caller must apply."""
        self.tip += 1
        return block(self.tip)

    def updates(self, blocks):
        return [(self.next(), list(map(order, range(BLOCK)))) for _ in range(blocks)]

    def back(self, blocks):
        """The height that many below the tip, which the caller must revert to."""
        self.tip -= blocks
        return self.tip

    def fresh_name(self):
        return f"s{next(_namespaces)}"
