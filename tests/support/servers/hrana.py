"""Just enough of Hrana over WebSocket for `libsql-client`. `tursodb` has none, but runs the SQL."""

import asyncio
import json
import socket
import threading
from contextlib import suppress
from typing import Any, Self

from aiohttp import WSMsgType, web

from tests.support.servers import HOST
from tests.support.servers.turso import Front


class Hrana:
    """Listens for the length of a `with`, and lets in only the clients that give `token`."""

    def __init__(self, front: Front, token: str | None = None) -> None:
        self._front, self._token = front, token
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"libsql+ws://{HOST}:{self.port}"
        self._loop = asyncio.new_event_loop()
        self._ended = asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._loop.call_soon_threadsafe(self._ended.set)
        self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        runner = web.ServerRunner(web.Server(self._talk), shutdown_timeout=0.05)
        await runner.setup()
        await web.SockSite(runner, self._listener).start()
        await self._ended.wait()
        await runner.cleanup()

    async def _talk(self, request: web.BaseRequest) -> web.WebSocketResponse:
        line = web.WebSocketResponse(protocols=["hrana2"])
        await line.prepare(request)
        with suppress(ConnectionError):
            async for message in line:
                if message.type is not WSMsgType.TEXT:
                    break
                await line.send_json(reply := self._answer(message.json()))
                if reply["type"] == "hello_error":
                    break
        return line

    def _answer(self, message: Any) -> Any:
        if message["type"] == "hello":
            if message["jwt"] == self._token:
                return {"type": "hello_ok"}
            error = {"message": f"{message['jwt']} is invalid", "code": "AUTH_JWT_INVALID"}
            return {"type": "hello_error", "error": error}
        request = message["request"]
        response = {"type": request["type"]}
        if "batch" in request:
            body = {"requests": [{"type": "batch", "batch": request["batch"]}]}
            reply = json.loads(self._front.answer(json.dumps(body).encode())[1])
            response = reply["results"][0]["response"]
            # The protocol has one code for each of SQLite's errors, and tursodb one for all.
            for error in filter(None, response["result"]["step_errors"]):
                error["code"] = "SQLITE_UNKNOWN"
        return {"type": "response_ok", "request_id": message["request_id"], "response": response}
