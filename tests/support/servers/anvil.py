"""A local Ethereum node that reorganises on request, and an imitated provider before it."""

import json
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection
from itertools import repeat
from typing import Any

from tests.support.servers import HOST, Server, free_port, program


class Anvil(Server):
    """A new chain with funded accounts. It mines a block only when told to."""

    def __init__(self) -> None:
        port = free_port()
        command = [program("anvil"), "--host", HOST, "--port", port, "--no-mining"]
        super().__init__([*command, "--cache-path", "cache"], port)
        self.url = f"http://{HOST}:{port}"

    def call(self, method: str, *params: Any) -> Any:
        """The result of one JSON-RPC call."""
        reply = self.send({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        assert "error" not in reply, reply
        return reply["result"]

    def send(self, call: dict[str, Any]) -> dict[str, Any]:
        with closing(HTTPConnection(HOST, self.port, timeout=30)) as connection:
            connection.request("POST", "/", json.dumps(call), {"Content-Type": "application/json"})
            return json.load(connection.getresponse())


class Provider:
    """Imitates a load balancer and its nodes. Give its `answer` to `imitating`."""

    def __init__(self, node: Anvil) -> None:
        self.node = node
        #: How many blocks behind the node is that takes each request, or each batch.
        self.lags = repeat(0)
        #: The same, for the requests that ask for logs.
        self.log_lags = None
        #: The most blocks in a request for logs, and the HTTP status of a refusal.
        self.range_limit, self.refusal_status = 10**9, 200
        self.proof_of_authority = False
        self.seen: Counter[str] = Counter()

    def answer(self, request: Any, body: bytes) -> tuple[int, dict[str, str], bytes]:
        sent = json.loads(body)
        calls = sent if isinstance(sent, list) else [sent]
        lags = self.log_lags if self.log_lags and b"eth_getLogs" in body else self.lags
        head = max(int(self.node.call("eth_blockNumber"), 16) - next(lags), 0)
        replies = [{"jsonrpc": "2.0", "id": it["id"]} | self._reply(it, head) for it in calls]
        self.seen["requests"] += 1
        status = self.refusal_status if any("error" in it for it in replies) else 200
        return status, {}, json.dumps(replies if calls is sent else replies[0]).encode()

    def _reply(self, call: dict[str, Any], head: int) -> dict[str, Any]:
        method = call["method"]
        if method == "eth_blockNumber":
            return {"result": hex(head)}
        if method == "eth_getLogs" and "toBlock" in (asked := call["params"][0]):
            length = int(asked["toBlock"], 16) - int(asked["fromBlock"], 16) + 1
            if length > self.range_limit:
                self.seen["refusals"] += 1
                return {"error": {"code": -32005, "message": "the block range is too wide"}}
        reply = self.node.send(call)
        found = reply.get("result")
        if found and method == "eth_getLogs":
            reply["result"] = [log for log in found if int(log["blockNumber"], 16) <= head]
            self.seen["logs left out"] += len(found) - len(reply["result"])
        elif found and method.startswith("eth_getBlockBy"):
            if self.proof_of_authority:
                found["extraData"] = "0x" + "5e" * 97  # 32 bytes of vanity, and a signature
            if int(found["number"], 16) > head:
                reply["result"] = None
        return reply
