"""A scripted OpenAI-compatible server on loopback.

    with serve(lambda body: scored(0.8)) as server:
        supmimic.evaluate(bench, model="openai/any", base_url=server.url)
    assert server.calls == 120

The script gets a request's JSON body, and returns one of:

    text                 the reply
    a dict               the reply, as JSON text
    scored(p_yes)        one token with log-probabilities
    Completion(...)      any of its fields
    refusal(...)         a 400 with OpenAI's `param` and `code`
    an HTTP status       an error that echoes the prompt, as real servers' errors can
    Raw(...)             any status, headers and bytes

The engine's trial reuses its reply, so a run makes one call per request. The probes with
which it looks for truncation and tries a schema are answered here, and are neither scripted nor
counted. A dict's keys are put in the order of the request's schema, or as `server.schemas` says.
Nor are the judges' exams, which every model passes unless `server.passes_exams` is turned off.
"""

import json
import math
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from supmimic.engines.truncation import PROBE
from tests.judges.scripts import exam_truth, verdict


@dataclass
class Completion:
    text: str | None
    probabilities: dict | None = None  # of the first token's candidates
    finish_reason: str = "stop"
    reasoning: str | None = None
    prompt_tokens: int | None = None  # by default a third of the characters
    cached_tokens: int = 0
    reply_tokens: int | None = None  # by default a quarter of the characters
    model: str | None = None  # by default the one that was asked for


@dataclass
class Raw:
    status: int
    content: bytes = b""
    headers: dict = field(default_factory=dict)


def scored(p_yes, mass=1.0):
    probabilities = {"Yes": p_yes * mass, "No": (1 - p_yes) * mass}
    return Completion("Yes" if p_yes >= 0.5 else "No", probabilities, finish_reason="length")


def refusal(param=None, code=None, message="Unsupported", status=400):
    error = {"message": message, "param": param, "code": code}
    return Raw(status, json.dumps({"error": error}).encode())


def prompt_of(body):
    return "\n".join(message["content"] for message in body["messages"])


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, script, context, keep_bodies):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = script
        self.context = context  # prompts are silently cut to this many tokens
        self.count = lambda tokens, body: tokens  # what it reports of the tokens that it read
        self.model = None  # what it calls any model
        self.schemas = "held"  # or "sorted", or "ignored"
        self.free_reply = "Yes"  # to a probe that no schema binds
        self.passes_exams = True
        self.path = None  # of the latest call
        self.keep_bodies = keep_bodies
        self.calls = 0
        self.bodies = []
        self.headers = {}  # of the latest call
        self.most_at_once = 0
        self._at_once = 0
        self._lock = threading.Lock()

    def respond(self, body, headers):
        if prompt_of(body).startswith(PROBE):
            return self._encoded(dict.fromkeys(self._keys(body), "a") or self.free_reply, body)
        if self.passes_exams and (truth := exam_truth(body)):
            return self._encoded(verdict(truth), body)
        with self._lock:
            self.calls += 1
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
            self.headers = headers
            if self.keep_bodies:
                self.bodies.append(body)
        try:
            return self._encoded(self.script(body), body)
        finally:
            with self._lock:
                self._at_once -= 1

    def _keys(self, body):
        """Those that the server holds a reply to."""
        if self.schemas == "ignored" or "response_format" not in body:
            return []
        keys = list(body["response_format"]["json_schema"]["schema"]["properties"])
        return sorted(keys) if self.schemas == "sorted" else keys

    def _encoded(self, reply, body):
        if isinstance(reply, dict):
            reply = dict(reply)
            names = {
                key: key if key in reply else key.partition("_")[2] for key in self._keys(body)
            }
            reply = {key: reply.pop(name) for key, name in names.items() if name in reply} | reply
        if isinstance(reply, Raw):
            return reply
        if isinstance(reply, int):
            error = {"error": {"message": f"Cannot answer: {prompt_of(body)}"}}
            return Raw(reply, json.dumps(error).encode(), {"retry-after-ms": "1"})
        if not isinstance(reply, Completion):
            reply = Completion(reply if isinstance(reply, str) else json.dumps(reply))
        counted = self.count(min(len(prompt_of(body)) // 3 + 1, self.context), body)
        made = len(reply.text or "") // 4 + 1
        usage = {
            "prompt_tokens": counted if reply.prompt_tokens is None else reply.prompt_tokens,
            "completion_tokens": made if reply.reply_tokens is None else reply.reply_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        }
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": reply.text, "reasoning": reply.reasoning},
            "logprobs": _logprobs(reply.probabilities) if body.get("logprobs") else None,
            "finish_reason": reply.finish_reason,
        }
        model = reply.model or self.model or body["model"]
        completion = {"id": "0", "object": "chat.completion", "created": 0, "model": model}
        return Raw(200, json.dumps(completion | {"choices": [choice], "usage": usage}).encode())


def _logprobs(probabilities):
    if not probabilities:
        return None
    top = [
        {"token": token, "logprob": math.log(probability) if probability else -9999.0}
        for token, probability in sorted(probabilities.items(), key=lambda pair: -pair[1])
    ]
    return {"content": [top[0] | {"top_logprobs": top}]}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # headers and content in one write

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # the client timed out or was killed
            self.wfile.raw.close()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.path = self.path
        known = re.search(r"(/v1|/deployments/\w+)/chat/completions(\?|$)", self.path)
        response = self.server.respond(body, self.headers) if known else Raw(404)
        self.send_response_only(response.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(response.content)}
        for name, value in (headers | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.content)


@contextmanager
def serve(script, *, context=math.inf, keep_bodies=True):
    with Server(script, context, keep_bodies) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
