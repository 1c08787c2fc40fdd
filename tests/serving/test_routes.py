"""The routes' limits and guards, on 127.0.0.1, around a model that doubles its input."""

import gzip
import http.client
import json
import socket
import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
import uvicorn

from hparam.base import loopback
from hparam.exporting.signature import InputTensor, OutputTensor, Signature
from hparam.serving import payloads, protocol
from hparam.serving.server import application
from hparam.serving.values import SentValues

PREDICT = "/v1/models/model:predict"
BODY = b'{"inputs": [1, 2]}'
SIGNATURE = Signature(
    inputs=[InputTensor(name="x", dtype="float32", shape=[None], array="x")],
    outputs=[OutputTensor(name="y", shape=[None], head="y", kind="regression")],
)


def double(inputs, heartbeat):
    if (inputs["x"] == 13).any():
        raise RuntimeError("unlucky")
    return {"y": 2 * inputs["x"]}


@pytest.fixture(scope="module")
def port():
    version = SimpleNamespace(name="1", signature=SIGNATURE, reader=SentValues(SIGNATURE, {}))
    version.model = double
    app = application(SimpleNamespace(current=version), loopback.own_hosts("127.0.0.1"))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield listener.getsockname()[1]
        server.should_exit = True
        thread.join()


def sending(port, body, headers):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", PREDICT, body, headers)
    return closing(connection)


def ask(port, body=BODY, headers={}):  # noqa: B006
    with sending(port, body, headers) as connection:
        answer = connection.getresponse()
        return answer.status, answer.read()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "example.org"}, 400),
        ({"Host": "localhost.example.org", "Origin": "http://localhost.example.org"}, 400),
        ({"Origin": "http://example.org"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_only_this_machines_own_requests_are_answered(port, headers, status):
    assert ask(port, headers=headers)[0] == status


def test_gzip_is_read_up_to_the_limit_of_any_body(port):
    packed = {"Content-Encoding": "gzip"}
    too_long = gzip.compress(BODY.ljust(payloads.MAX_BODY_BYTES + 1), 1)

    assert ask(port, gzip.compress(BODY), packed) == (200, b'{"outputs": [2.0, 4.0]}\n')
    assert [ask(port, body, packed)[0] for body in (too_long, BODY)] == [413, 400]


def test_too_large_an_answer_gets_413(port, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_ANSWER_VALUES", 1)
    assert ask(port)[0] == 413


def test_an_unexpected_error_is_answered_in_json(port):
    status, text = ask(port, b'{"inputs": [13]}')
    assert (status, "RuntimeError" in json.loads(text)["error"]) == (500, True)


def test_half_a_body_times_out(port, monkeypatch):
    monkeypatch.setattr(payloads, "BODY_SECONDS", 0.05)
    assert ask(port, BODY[:5], {"Content-Length": str(len(BODY))})[0] == 408


def test_large_bodies_take_turns_and_small_ones_pass_them(port, monkeypatch):
    monkeypatch.setattr(payloads, "_SMALL_BODY_BYTES", 100)
    large = BODY.ljust(200)

    with ExitStack() as stalled:
        for _ in range(payloads._MAX_LARGE_BODIES):
            stalled.enter_context(sending(port, large[:150], {"Content-Length": "200"}))
        assert ask(port)[0] == 200
        with monkeypatch.context() as impatient:
            impatient.setattr(payloads, "BODY_SECONDS", 0.05)
            assert ask(port, large)[0] == 408

    assert ask(port, large)[0] == 200


def test_large_answers_that_are_not_read_are_not_piled_up(port, monkeypatch):
    answer = {"outputs": "x" * 2**23}  # More than the system's buffers take.
    monkeypatch.setattr(protocol, "response", lambda *_, **__: answer)

    with ExitStack() as clients:
        unread = [
            clients.enter_context(sending(port, BODY, {})).getresponse()
            for _ in range(payloads._MAX_LARGE_ANSWERS)
        ]
        assert ask(port)[0] == 503
        assert json.loads(unread[0].read()) == answer
        assert ask(port)[0] == 200
