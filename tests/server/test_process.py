"""`asrep serve` as a process of its own."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

import httpx

KEY = "private-key"
HEADERS = {"Authorization": f"Bearer {KEY}"}


def refuses_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_sigterm_lets_a_request_finish_and_the_log_holds_nothing_private(shared_model, eventually):
    command = [sys.executable, "-m", "asrep", "serve", shared_model, "--port", "0"]
    environment = {**os.environ, "ASREP_API_KEY": KEY}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            log = ""
            while not (address := re.search(r"Listening on (http://127\.0\.0\.1:(\d+))", log)):
                line = server.stdout.readline()
                assert line, log
                log += line
            url, port = address[1], int(address[2])

            with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as unfinished:
                body = json.dumps({"user": "private-user", "history": ["sku-03", "private-item"]}).encode()
                unfinished.request(
                    "POST", "/v1/recommend", body[:-1], {**HEADERS, "Content-Length": len(body)}
                )
                with httpx.Client(base_url=url, headers=HEADERS, trust_env=False) as client:
                    answers = [
                        client.post("/v1/recommend", json={"history": [["private-item"]]}),
                        client.post("/v1/recommend", json={"at": "private-time"}),
                        client.get("/private-path", params={"key": KEY}),
                        client.get("/v1/model", headers={"Authorization": "Bearer private-guess"}),
                    ]
                assert [answer.status_code for answer in answers] == [422, 422, 404, 401]

                server.terminate()
                eventually(lambda: refuses_connections(port))
                unfinished.send(body[-1:])
                assert json.load(unfinished.getresponse())["unknown"] == ["private-item"]
            log += server.stdout.read()
            assert server.wait(30) == 0
        finally:
            server.kill()
    assert "Serving asrep model" in log
    assert not re.search("private|sku-03|Traceback", log)
