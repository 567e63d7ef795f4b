"""An HTTP server on a thread of the test, for imitating a service that cannot be installed."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.servers import HOST

#: From a request and its body to the status, headers and body of the reply.
Answer = Callable[[BaseHTTPRequestHandler, bytes], tuple[int, Mapping[str, str], bytes]]


@contextmanager
def imitating(answer: Answer) -> Iterator[str]:
    """Answer requests on loopback for the length of a `with`, which gives the URL."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(ConnectionError):  # a test may kill its client
                super().handle()

        def reply(self) -> None:
            size = int(self.headers.get("Content-Length", 0))
            if len(sent := self.rfile.read(size)) < size:
                raise ConnectionError
            status, headers, body = answer(self, sent)
            self.send_response_only(status)
            for name, value in {**headers, "Content-Length": str(len(body))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = reply

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()
