"""A chat-completions and embeddings server on loopback whose every answer a test decides."""

import json
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread

KEY = "sk-test-Zq81/vXw3kLm09pRt7"
HANG_UP = object()


def completion(content="2", finish="stop", tokens=3, **message):
    usage = None if tokens is None else {"prompt_tokens": 7, "completion_tokens": tokens}
    message |= {"role": "assistant", "content": content}
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


def embeddings(vectors, tokens=5):
    """Last first, as only `index` gives the order."""
    rows = [{"index": index, "embedding": list(vector)} for index, vector in enumerate(vectors)]
    return {"data": rows[::-1], "usage": {"prompt_tokens": tokens}}


def failure(status, message="no", **headers):
    return status, {"error": {"message": message}}, headers


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.bodies.append(body)
            server.paths.add(self.path)
            server.headers.append({name.lower(): value for name, value in self.headers.items()})
            server.busy += 1
            server.most_at_once = max(server.most_at_once, server.busy)
        answer = server.answer(body)
        with server.lock:
            server.busy -= 1
        if answer is HANG_UP:
            return
        status, content, headers = answer if isinstance(answer, tuple) else (200, answer, {})
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        with suppress(ConnectionError):  # the client gave up
            self.send_response(status)
            for name, value in ({"Content-Type": "application/json", "Content-Length": len(data)} | headers).items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.lock, self.bodies, self.headers, self.busy, self.most_at_once = Lock(), [], [], 0, 0
        self.paths = set()
        self.answer = lambda body: completion(f"seed {body.get('seed')}")

    def play(self, *answers):
        """Gives these in turn, and the last from then on."""
        waiting = list(answers)
        self.answer = lambda body: waiting.pop(0) if len(waiting) > 1 else waiting[0]


@contextmanager
def serving():
    with Server() as server:
        Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
