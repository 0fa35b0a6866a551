"""The peer: an ONNX model in mosec, behind the same JSON as `:predict`. Its settings come from the environment."""

import os
from typing import Any

import mosec
import numpy as np
import onnxruntime
import orjson


class Model(mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(os.environ["BENCH_MODEL"], options)

    def deserialize(self, data: bytes) -> Any:
        return orjson.loads(data)["instances"][0]

    def serialize(self, data: Any) -> bytes:
        return bytes(orjson.dumps({"predictions": [data]}, option=orjson.OPT_SERIALIZE_NUMPY))

    def forward(self, data: Any) -> Any:
        inputs = np.array(data, np.float32)
        outputs = self.session.run(None, {"x": np.atleast_2d(inputs)})[0]
        return list(outputs) if inputs.ndim == 2 else outputs[0]  # With a batch size of 1, mosec passes no list.


if __name__ == "__main__":
    server = mosec.Server()
    batch, workers = int(os.environ["BENCH_BATCH"]), int(os.environ["BENCH_WORKERS"])
    server.append_worker(Model, num=workers, max_batch_size=batch, max_wait_time=1)
    server.run()
