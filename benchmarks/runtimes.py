"""Compares the int8 encoder with ONNX Runtime's and OpenVINO's, on threat-documents dev.

python benchmarks/runtimes.py MODEL

It needs `onnx`, `onnxscript`, `onnxruntime`, `openvino` and `nncf`. The last two send usage
statistics unless `opt_in_out --opt_out` has been run.
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import nncf
import onnxruntime
import openvino
import torch
from baseline import time_computation, use_baseline
from extraction import measure_predictor
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from threatweave.models.data.records import Record
from threatweave.models.nn.int8_kernels import compute_smoothing_factors
from threatweave.platform.datasets.catalog import load_corpus
from threatweave.serve import Extractor

# Maps windows' embeddings, each [1, tokens, size], to their hidden states, each [tokens, size].
type Encode = Callable[[Sequence[Tensor]], Sequence[Any]]

WINDOW_COUNT = 16


class EmbeddingEncoder(torch.nn.Module):
    """A `transformers` encoder with one input and one output, for the ONNX export."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, embeddings: Tensor) -> Any:
        """Return the hidden states of `embeddings`."""
        return self.model(inputs_embeds=embeddings).last_hidden_state


def collect_windows(model: Any, record: Record) -> list[Tensor]:
    """Return a sample of the encoder's inputs for `record`, each as [1, tokens, size]."""
    bert = model.encoder.model
    with patch.object(bert, "forward_unpadded", wraps=bert.forward_unpadded) as spy:
        model.predict([record])
    windows = [
        row[None, :length].clone()
        for call in spy.call_args_list
        for row, length in zip(*call.args, strict=True)
    ]
    return windows[:: max(len(windows) // WINDOW_COUNT, 1)]


@torch.no_grad()
def apply_smoothing(reference: torch.nn.Module, bert: Any) -> None:
    """Give the `transformers` encoder `reference` the SmoothQuant factors of `bert`."""
    names = {module: name for name, module in bert.named_modules()}
    for fused_layer in bert.fused_layers:
        layers: list[Any] = [reference.get_submodule(names[layer]) for layer in fused_layer.layers]
        weight = torch.cat([layer.weight for layer in layers])
        factors = compute_smoothing_factors(weight, fused_layer.activation_max)
        for layer in layers:
            layer.weight /= factors
            layer.register_forward_pre_hook(lambda _, inputs, factors=factors: inputs[0] * factors)


def export_encoder(reference: EmbeddingEncoder, window: Tensor, path: Path) -> Path:
    """Write `reference` to `path` as ONNX, for windows of any length, and return `path`."""
    torch.onnx.export(reference, (window,), path, dynamic_shapes=[{1: torch.export.Dim.DYNAMIC}])
    return path


def build_onnx_runtime(onnx_path: Path) -> Encode:
    """Quantize the export dynamically, with 7-bit weights."""
    quantized_path = onnx_path.with_stem(f"{onnx_path.stem}-int8")
    quantize_dynamic(onnx_path, quantized_path, per_channel=True, reduce_range=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(quantized_path, options)
    return lambda windows: [session.run(None, {"embeddings": w.numpy()})[0][0] for w in windows]


def build_openvino(onnx_path: Path, windows: Sequence[Tensor]) -> Encode:
    """Quantize the export with fixed scales, calibrated on `windows`."""
    core = openvino.Core()
    calibration_data = nncf.Dataset([window.numpy() for window in windows])
    quantized = nncf.quantize(
        core.read_model(onnx_path), calibration_data, model_type=nncf.ModelType.TRANSFORMER
    )
    options = {"INFERENCE_NUM_THREADS": torch.get_num_threads()}
    compiled = core.compile_model(quantized, "CPU", options)
    return lambda windows: [compiled(window.numpy())[0][0] for window in windows]


@torch.inference_mode()
def compute_states(bert: Any, windows: Sequence[Tensor]) -> Tensor:
    """Return the hidden states of all `windows` as [tokens, size]."""
    return torch.cat([bert.forward_unpadded(window, [window.shape[1]])[0] for window in windows])


def replace_encoder(bert: Any, encode: Encode) -> AbstractContextManager[Any]:
    """Make `bert` call `encode` for the duration of the block."""

    def forward_unpadded(inputs: Tensor, lengths: Sequence[int]) -> Tensor:
        windows = [row[None, :length] for row, length in zip(inputs, lengths, strict=True)]
        return pad_sequence([torch.as_tensor(row) for row in encode(windows)], batch_first=True)

    return patch.object(bert, "forward_unpadded", forward_unpadded)


def main(model_name: str) -> None:
    """Print each runtime's extraction speed, its F1, and its error relative to float32."""
    model: Any = Extractor.load(model_name, vote=False, techniques="off").model
    baseline: Any = Extractor.load(model_name, vote=False, techniques="off").model
    dev_records = load_corpus("threat-documents").get_split("dev")
    windows, bert = collect_windows(model, dev_records[0]), model.encoder.model
    with use_baseline(baseline), tempfile.TemporaryDirectory() as directory:
        reference = EmbeddingEncoder(baseline.encoder.model).eval()
        with torch.inference_mode():
            expected_states = torch.cat([reference(window)[0] for window in windows])
        onnx_path = export_encoder(reference, windows[0], Path(directory, "model.onnx"))
        apply_smoothing(reference.model, bert)
        smoothed_path = Path(directory, "smoothed.onnx")
        encode_smoothed, seconds = time_computation(
            lambda: build_onnx_runtime(export_encoder(reference, windows[0], smoothed_path))
        )
        print(f"Conversion for ONNX Runtime: {seconds:.0f} s")
        runtimes = {
            "Threatweave": nullcontext(),
            "ONNX Runtime": replace_encoder(bert, build_onnx_runtime(onnx_path)),
            "ONNX Runtime, smoothed": replace_encoder(bert, encode_smoothed),
            "OpenVINO": replace_encoder(bert, build_openvino(onnx_path, windows)),
        }
    for name, runtime in runtimes.items():
        with runtime:
            states = compute_states(bert, windows)
            throughput, details = measure_predictor(model, dev_records, 1)
        error = (states - expected_states).norm() / expected_states.norm()
        print(f"{name:22} {throughput:.1f} sentences/s, {details}, relative error {error:.1%}")


if __name__ == "__main__":
    main(sys.argv[1])
