"""Measures GLiNER's joint model. `extraction.py` runs this script in a separate environment.

It needs `gliner`, `onnx`, `onnxscript` and `onnxruntime`. The head is untrained and `threshold=1`
rejects every span, so the times exclude decoding.
"""

import copy
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import onnxruntime
import torch
from gliner import GLiNER


def iter_variants(encoder: str, directory: str) -> Iterator[tuple[str, Any]]:
    """Yield the model in each precision and runtime. `directory` receives the ONNX export."""
    is_gpu = torch.cuda.is_available()
    config = {"model_name": encoder, "span_mode": "markerV0"}
    device = "cuda" if is_gpu else "cpu"
    float_model = GLiNER.from_config(
        config | {"relations_layer": "dot"}, map_location=device
    ).eval()
    yield "float32", float_model
    compiled = copy.deepcopy(float_model)
    if is_gpu or torch.cpu._is_avx512_bf16_supported():
        yield "bf16", compiled.to(torch.bfloat16)
    compiled.compile()
    yield "compiled", compiled
    if not is_gpu:
        quantized = copy.deepcopy(float_model)
        quantized.quantize("int8")
        yield "int8", quantized
        # The joint model's export fixes the number of spans, so this one has no relation head.
        entity_model = GLiNER.from_config(config).eval()
        entity_model.save_pretrained(directory)
        entity_model.export_to_onnx(directory, quantize=True)
        session_options = onnxruntime.SessionOptions()
        session_options.intra_op_num_threads = torch.get_num_threads()
        for name, file_name in (("ONNX", "model.onnx"), ("ONNX int8", "model_quantized.onnx")):
            options = {"load_onnx_model": True, "onnx_model_file": file_name}
            yield (
                name,
                GLiNER.from_pretrained(directory, session_options=session_options, **options),
            )


def main() -> None:
    """Read the task as JSON from stdin, and print sentences per second by variant as JSON."""
    task = json.load(sys.stdin)
    texts, batch_size = sorted(task["texts"], key=len), 128 if torch.cuda.is_available() else 16
    # The same clock as `baseline.time_computation`, which this environment cannot import.
    is_serial = torch.get_num_threads() == 1 and not torch.cuda.is_available()
    clock = time.process_time if is_serial else time.perf_counter
    throughputs = {}
    with tempfile.TemporaryDirectory() as directory:
        for name, model in iter_variants(task["encoder"], directory):
            labels = [task["entities"], task["relations"]]
            if name.startswith("ONNX"):  # one list, for a prompt of the joint model's length
                labels = [task["entities"] + task["relations"]]
            # The first iteration is a warm-up, which for the compiled model covers every shape.
            for inputs in (texts if name == "compiled" else texts[:4], texts):
                start_time = clock()
                model.inference(inputs, *labels, threshold=1, batch_size=batch_size)
                throughputs[name] = len(inputs) / (clock() - start_time)
    print(json.dumps(throughputs))


if __name__ == "__main__":
    main()
