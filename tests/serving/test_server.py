"""`hparam serve`, as a real process on 127.0.0.1."""

import http.client
import json
import re
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pandas as pd
import pytest

import hparam
from hparam.serving.payloads import MAX_BODY_BYTES
from tests import builders

MODEL = "/v1/models/model"
SLOW_MODEL = """
import time
from collections import defaultdict
import numpy as np
from hparam.exporting import formats, served

served.rows_per_call = lambda folder: 1
run = lambda inputs: time.sleep(0.1) or defaultdict(lambda: np.zeros(1))
formats.load = lambda folder: formats.Runtime(run, None)
"""


@contextmanager
def serving(model, **variables):
    with builders.started("serve", model, "--port", 0, **variables) as server:
        yield server, int(re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[1])


def ask(port, path, body=None, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        answer = connection.getresponse()
        return answer.status, json.loads(answer.read())


def price_of(version):
    """Return what `predict` gives for the export's own example request."""
    inputs = json.loads((version / "request.json").read_text())["inputs"]
    rows = pd.DataFrame(inputs).rename(columns={"Area_m2": "Area (m2)", "class_": "class"})
    return pytest.approx(hparam.predict(version, rows).price.item(), rel=1e-6)


@pytest.mark.slow
def test_no_request_is_lost_while_new_versions_appear(searched):
    first = hparam.export(searched.study, out="served", trial=0)
    body, is_over = (first / "request.json").read_bytes(), threading.Event()

    def keep_asking():
        answers = []
        while not is_over.wait(0.002):
            answers.append(ask(port, f"{MODEL}:predict", body))
        return [*answers, ask(port, f"{MODEL}:predict", body)]

    with serving("served") as (server, port), ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            Path("served/2").mkdir()
            builders.wait_for_line(server, "Until then, served/1 is served.")
            third = hparam.export(searched.study, out="served", trial=1)
            builders.wait_for_line(server, "Now serving served/3")
        finally:
            is_over.set()
        answers = [client.result() for client in clients]
        assert ask(port, MODEL)[1]["model_version_status"][0]["version"] == "3"
        server.send_signal(signal.SIGTERM)
        assert (server.wait(), server.stderr.read()) == (130, "")

    old, new = price_of(first), price_of(third)
    for own in answers:
        assert {status for status, _ in own} == {200}
        prices = [answer["outputs"]["price"][0] for _, answer in own]
        n_old = sum(price == old for price in prices)
        assert 0 < n_old < len(prices)
        assert prices == [old] * n_old + [new] * (len(prices) - n_old)


@pytest.mark.slow
def test_neither_half_a_body_nor_a_long_prediction_keeps_the_server_from_stopping():
    head = (
        f"POST {MODEL}:predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n".encode()
    )
    version = Path(shutil.copytree(builders.ROOT / "tests/formats/4/export/1", "served"))
    row = json.loads((version / "request.json").read_text())["inputs"]
    many = json.dumps({"inputs": {name: values * 10**4 for name, values in row.items()}}).encode()
    Path("sitecustomize.py").write_text(SLOW_MODEL)

    with (
        serving(version, PYTHONPATH=f"{Path.cwd()}:{builders.ROOT}") as (server, port),
        ExitStack() as stack,
    ):
        clients = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in "ab"]
        clients[0].sendall(head % 9 + b"{")
        clients[1].sendall(head % len(many) + many)
        assert ask(port, MODEL, Origin="http://example.org")[0] == 403
        server.send_signal(signal.SIGTERM)

        assert [client.recv(12) for client in clients] == [b"HTTP/1.1 503"] * 2
        assert server.wait(60) == 130
        assert "Traceback" not in server.stderr.read()


@pytest.mark.parametrize(
    "kind", ["onnx", *(pytest.param(x, marks=pytest.mark.slow) for x in ("keras", "litert"))]
)
def test_each_format_is_served_and_bad_requests_do_no_harm(searched, kind, cli):
    version = hparam.export(searched.study, out="served", format=kind)
    body = (version / "request.json").read_bytes()

    with serving("served") as (_, port):
        too_long = {"Content-Length": str(MAX_BODY_BYTES + 1)}
        refusals = [
            ask(port, f"{MODEL}:predict", body.replace(b"Age", b"age")),
            ask(port, f"{MODEL}:predict", b"", **too_long),
            ask(port, f"{MODEL}/versions/2:predict", body),
            ask(port, "/v1/models/other"),
        ]
        _, answer = ask(port, f"{MODEL}/versions/1:predict", body)
        _, metadata = ask(port, f"{MODEL}/metadata")
        assert "Choose another --port" in cli("serve", "served", "--port", port).err

    assert [status for status, _ in refusals] == [400, 413, 404, 404]
    assert "Did you mean 'Age'?" in refusals[0][1]["error"]
    assert answer["outputs"]["price"] == [price_of(version)]
    inputs = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]
    assert inputs["class_"]["dtype"] == "DT_STRING"
