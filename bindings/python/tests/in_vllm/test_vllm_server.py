"""The manual's `vllm serve`, whose engine runs in a process of its own."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest


def complete(port, prompt):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    body = json.dumps({"prompt": prompt, "temperature": 0, "max_tokens": 3})
    connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
    return json.load(connection.getresponse())["choices"][0]["text"]


@pytest.mark.slow
def test_the_manuals_server_answers():
    page = (Path(__file__).parents[4] / "docs/vllm.md").read_text()
    (words,) = re.findall(r"^vllm (serve .*)", page, re.MULTILINE)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    words += f" --host 127.0.0.1 --port {port} --enforce-eager --gpu-memory-utilization 0.05"
    words += f" --max-model-len 64 --max-num-batched-tokens 64 --kv-cache-memory-bytes {64 << 20}"
    words += " --max-num-seqs 2"
    server = subprocess.Popen(
        [Path(sys.executable).with_name("vllm"), *words.split()],
        env=os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"},
    )
    try:
        for _ in range(600):
            assert server.poll() is None
            try:
                assert complete(port, "one, two, three, four,") == " five, six"
                return
            except ConnectionRefusedError:
                time.sleep(1)
        pytest.fail("the server did not start")
    finally:
        server.terminate()
        server.wait(60)
