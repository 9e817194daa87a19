"""An OpenAI-compatible server on loopback, whose replies a test scripts."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

DROP = object()


class Fault(NamedTuple):
    status: int
    message: str = "no"
    headers: tuple = ()


class Cut(str):
    """A reply that ran into the token limit."""


class Seen(NamedTuple):
    model: str
    prompt: str  # the last message
    body: dict
    key: str
    at: float


OVERFLOW = Fault(400, "This model's maximum context length is 8192 tokens.")


class ChatServer(ThreadingHTTPServer):
    """`script(seen)` gives text, a `Cut`, a `Fault` or `DROP`. A reply costs 100 + 10 tokens."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.seen, self.script = [], lambda seen: ""
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, request, client_address):
        pass  # a client that was killed


def scripted(name):
    return f"api:openai-api/scripted/{name}"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt, key = body["messages"][-1]["content"], self.headers["Authorization"]
        seen = Seen(body["model"], prompt, body, key, time.monotonic())
        self.server.seen.append(seen)
        reply = self.server.script(seen)
        if reply is DROP:
            return
        if isinstance(reply, Fault):
            status, headers, sent = (
                reply.status,
                reply.headers,
                {"error": {"message": reply.message}},
            )
        else:
            choice = {"index": 0, "message": {"role": "assistant", "content": reply}}
            choice["finish_reason"] = "length" if isinstance(reply, Cut) else "stop"
            usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
            status, headers = 200, ()
            sent = {"id": "1", "object": "chat.completion", "created": 0, "model": seen.model}
            sent |= {"choices": [choice], "usage": usage}
        data = json.dumps(sent).encode()
        self.send_response(status)
        for header in (
            ("Content-Type", "application/json"),
            ("Content-Length", len(data)),
            *headers,
        ):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)
