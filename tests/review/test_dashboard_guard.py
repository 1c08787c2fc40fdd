"""The dashboard answers no other site, and gives the report's importances."""

import http.client
import json
import shutil
import threading
from contextlib import closing
from pathlib import Path

from hparam.review.dashboard import dashboard_server
from hparam.study.stored import StoredStudy
from tests import builders, scripted


def status_of(port, method, path, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, "{}", headers | {"Content-Type": "application/json"})
        return connection.getresponse().status


def test_another_host_or_origin_cannot_delete_the_study():
    study = shutil.copytree(builders.ROOT / "tests/formats/4/study", Path("study"))

    with dashboard_server(StoredStudy.find(study), "127.0.0.1", 0, None) as server:
        port = server.server_port
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        refused = [
            status_of(port, "DELETE", "/api/studies/1", **headers)
            for headers in ({"Host": f"example.org:{port}"}, {"Origin": "http://example.org"})
        ]
        own = status_of(port, "GET", "/api/studies/1", Origin=f"http://127.0.0.1:{port}")
        server.shutdown()

    assert (refused, own) == ([400, 403], 200)


def test_the_importances_are_the_reports():
    study = scripted.search(trials=30, schedule=scripted.SHORT)

    with dashboard_server(StoredStudy.find(study.path), "127.0.0.1", 0, None) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with closing(http.client.HTTPConnection("127.0.0.1", server.server_port)) as connection:
            connection.request("GET", "/api/studies/1/param_importances")
            (shown,) = json.load(connection.getresponse())["param_importances"]
        server.shutdown()

    assert [[x["name"], x["importance"]] for x in shown] == study.importances().to_numpy().tolist()
    assert shown[0]["name"] == "width"
