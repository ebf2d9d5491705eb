"""A server on loopback that speaks OpenAI's protocol, and replies as a test tells it to."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 10, "completion_tokens": 3}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        """`server.reply` gives content, (content, finish reason), a status, raw bytes, or JSON.

        JSON with a "status" is sent with that status.
        """
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(asked)
        reply = self.server.reply(asked.get("prompt") or asked["messages"][-1]["content"])
        status = reply if isinstance(reply, int) else 200
        if isinstance(reply, dict):
            status, body = reply.get("status", 200), json.dumps(reply).encode()
        elif isinstance(reply, int):
            body = json.dumps({"error": f"no, {self.headers['Authorization']}"}).encode()
        elif isinstance(reply, bytes):
            body = reply
        else:
            text, reason = reply if isinstance(reply, tuple) else (reply, "stop")
            choice = {"text": text, "message": {"content": text}, "finish_reason": reason}
            body = json.dumps({"choices": [choice], "usage": USAGE}).encode()
        with suppress(OSError):  # the client was killed
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def completion_server(reply):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.reply, server.requests = reply, []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
