"""A small ONNX model under wrk, beside mosec."""

import contextlib
import http.client
import importlib.metadata
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from bench.common import MLCTL, ROOT, Command, mlctl, print_table

SECONDS = 5
CONNECTIONS = [1, 64]
MOSEC_SETUPS = [(1, 1), (1, 2), (16, 1), (16, 2), (64, 1), (64, 2)]  # Batch size and workers.

WRK_SCRIPT = """
wrk.method = "POST"
wrk.body = [==[%s]==]
function done(summary, latency)
  local errors = summary.errors
  print("result", summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3,
        latency:percentile(99) / 1e3, errors.status + errors.timeout + errors.read + errors.write)
end
"""


def save_mlp(path: Path) -> Path:
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 19]> mlp (float[N,64] x) => (float[N,10] y) {
        a = MatMul(x, w0)  b = Relu(a)  c = MatMul(b, w1)  d = Relu(c)  y = MatMul(d, w2) }""")
    rng = np.random.default_rng(0)
    for index, shape in enumerate([(64, 256), (256, 256), (256, 10)]):
        weights = rng.normal(scale=0.1, size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{index}"))
    onnx.save(model, path)
    return path


@contextlib.contextmanager
def running(command: Command, settings: dict[str, str]) -> Iterator[None]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, env=os.environ | settings, stdout=quiet, stderr=quiet) as process:
        try:
            yield
        finally:
            process.terminate()


def first_answer(port: int, path: str, body: str) -> list[list[float]]:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
            client.request("POST", path, body)
            response = client.getresponse()
            if response.status == 200:
                return list(json.load(response)["predictions"])
        time.sleep(0.1)
    raise TimeoutError(f"no answer on port {port}")


def load(url: str, script: Path, connections: int) -> list[float]:
    """Requests a second, then the median and the 99th percentile in milliseconds."""
    command: Command = ["wrk", "-t1", f"-c{connections}", f"-d{SECONDS}s", "-s", script, url]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    *figures, errors = map(float, output.rpartition("result")[2].split())
    if errors:
        raise RuntimeError(f"{errors:.0f} requests to {url} failed")
    return figures


def run(scratch: Path) -> None:
    model = save_mlp(scratch / "mlp.onnx")
    item = np.random.default_rng(1).normal(size=(1, 64))
    body = json.dumps({"instances": item.tolist()})
    onnxruntime.disable_telemetry_events()
    expected = onnxruntime.InferenceSession(model).run(None, {"x": item.astype(np.float32)})[0]
    script = scratch / "post.lua"
    script.write_text(WRK_SCRIPT % body)

    def measure(command: Command, path: str, **settings: str) -> list[list[float]]:
        port = mlctl("diag", "port", "--free", "1")["ports"][0]["port"]
        with running([*command, "--port", str(port)], settings):
            np.testing.assert_allclose(first_answer(port, path, body), expected, atol=1e-4)
            return [load(f"http://127.0.0.1:{port}{path}", script, connections) for connections in CONNECTIONS]

    ours = measure([MLCTL, "serve", model], "/v1/models/mlp:predict")
    peer: Command = [sys.executable, ROOT / "bench/mosec_server.py", "--address", "127.0.0.1", "--log-level", "error"]
    theirs = {
        f"batch {batch}, workers {workers}": measure(
            peer, "/inference", BENCH_MODEL=str(model), BENCH_BATCH=str(batch), BENCH_WORKERS=str(workers)
        )
        for batch, workers in MOSEC_SETUPS
    }
    rows = [["Connections", "Server", "Requests/s", "Of the peer", "p50, ms", "p99, ms"]]
    for index, connections in enumerate(CONNECTIONS):
        best, setup = max((results[index], setup) for setup, results in theirs.items())
        peer_name = f"mosec {importlib.metadata.version('mosec')}, {setup}"
        for name, (rate, p50, p99) in [("mlctl", ours[index]), (peer_name, best)]:
            rows.append([str(connections), name, f"{rate:,.0f}", f"{rate / best[0]:.1f}x", f"{p50:.3f}", f"{p99:.3f}"])
    print_table("An ONNX MLP, one item in each JSON request", rows)
