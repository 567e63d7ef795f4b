"""Running a service's calls: their routing, the statuses of their errors, and thread quotas."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn, TypeAlias

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from state_store.errors import InvalidValueError, StateStoreError
from state_store.limits import MAX_FILTER_DEPTH
from state_store_server.errors import LimitError, code_of, trailers_of
from state_store_server.proto import blockdb_pb2 as pb

Context: TypeAlias = grpc.ServicerContext
#: Takes passwords and tokens out of a text.
Scrub: TypeAlias = Callable[[str], str]

log = logging.getLogger("state_store_server")

#: A status travels percent-encoded in the trailers, of which clients take 8 KiB.
_MESSAGE_BYTES = 2000
_HANDLERS: dict[tuple[bool, bool], Callable[..., Any]] = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}


class ThreadQuota:
    """The threads that one kind of long call may use. `with` takes one or raises `LimitError`."""

    def __init__(self, size: int, what: str) -> None:
        self._free = threading.Semaphore(size)
        self._refusal = f"the server has {size} {what} already; try again later"

    def __enter__(self) -> None:
        if not self._free.acquire(blocking=False):
            raise LimitError(self._refusal)

    def __exit__(self, *error: object) -> None:
        self._free.release()


def route(name: str, service: object, scrub: Scrub) -> grpc.GenericRpcHandler:
    """Answer each call of the service `name` with the method that has its name in snake case."""
    described = pb.DESCRIPTOR.services_by_name[name]
    handlers = {}
    for call in described.methods:
        method = getattr(service, re.sub(r"(?<=.)(?=[A-Z])", "_", call.name).lower())
        wrap = _streaming if call.server_streaming else _single
        parse = GetMessageClass(call.input_type).FromString
        handlers[call.name] = _HANDLERS[call.client_streaming, call.server_streaming](
            wrap(method if call.client_streaming else partial(_parsing, parse, method), scrub),
            parse if call.client_streaming else None,
            GetMessageClass(call.output_type).SerializeToString,
        )
    return grpc.method_handlers_generic_handler(described.full_name, handlers)


def _parsing(
    parse: Callable[[bytes], Any],
    method: Callable[[Any, Context], Any],
    data: bytes,
    context: Context,
) -> Any:
    """Parse a request here, because gRPC would call any failure an internal error."""
    try:
        request = parse(data)
    except DecodeError:
        raise InvalidValueError(
            "the request is not a message of this call, or is nested too deep for protobuf; a "
            f"filter may be nested at most {MAX_FILTER_DEPTH} deep"
        ) from None
    return method(request, context)


def _single(method: Callable[[Any, Context], Any], scrub: Scrub) -> Callable[..., Any]:
    def answer(request: Any, context: Context) -> Any:
        try:
            return method(request, context)
        except Exception as error:
            _abort(context, error, scrub)

    return answer


def _streaming(method: Callable[[Any, Context], Any], scrub: Scrub) -> Callable[..., Any]:
    def answer(request: Any, context: Context) -> Iterator[Any]:
        try:
            yield from method(request, context)
        except Exception as error:
            _abort(context, error, scrub)

    return answer


def _abort(context: Context, error: Exception, scrub: Scrub) -> NoReturn:
    if isinstance(error, grpc.RpcError):  # the client has gone
        raise error
    if not isinstance(error, StateStoreError):
        log.error("a call failed unexpectedly", exc_info=error)
        error = StateStoreError("the server failed unexpectedly; see its log")
    # A failed write's error is kept, and each wait for it would add to its traceback.
    error.__traceback__ = None
    message = scrub(f"{type(error).__name__}: {error}").encode(errors="backslashreplace")
    context.set_trailing_metadata(trailers_of(error))
    context.abort(code_of(error), message[:_MESSAGE_BYTES].decode(errors="ignore"))
