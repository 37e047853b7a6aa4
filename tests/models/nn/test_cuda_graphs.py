"""CUDA graphs for inference and training. All but the padding test require a GPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.samples import RECORDS, train_model
from threatweave.models.common.config import ModelSettings
from threatweave.models.encoders.encoder import Encoder
from threatweave.models.nn.cuda_graphs import pad_to_bucket
from threatweave.models.nn.quantization import get_activation_ranges, set_activation_ranges
from threatweave.models.text.tokenization import Tokens
from threatweave.platform.training.post_training import select_precision


def load_encoder(directory, seed=0, adapter_rank=0):
    """Return an encoder with weights large enough that stale values change its output."""
    encoder = Encoder.from_pretrained(ModelSettings(encoder=str(directory)))
    encoder.set_adapter_rank(adapter_rank)
    torch.manual_seed(seed)
    for name, parameter in encoder.named_parameters():
        torch.nn.init.normal_(parameter, mean=float("LayerNorm.weight" in name), std=0.15)
    return encoder.eval()


def make_sequences(lengths):
    return [Tokens(list(range(4, 4 + length)), [0] * length) for length in lengths]


def assert_matches_cpu(gpu_encoder, cpu_encoder, lengths):
    sequences = make_sequences(lengths)
    with torch.inference_mode():
        actual, expected = gpu_encoder(sequences).cpu(), cpu_encoder(sequences)
    for row, length in enumerate(lengths):
        torch.testing.assert_close(actual[row, :length], expected[row, :length], atol=0.15, rtol=0)


@pytest.mark.parametrize(("max_length", "expected_length"), [(128, 24), (20, 20)])
def test_bucket_padding_does_not_change_token_outputs(encoder, max_length, expected_length):
    bert, lengths = load_encoder(encoder).model, torch.tensor([[19], [4], [6], [1], [9]])
    inputs, mask = torch.randn(5, 19, 32), torch.arange(19) < lengths
    padded = bert(*pad_to_bucket(inputs, mask, max_length))
    assert padded.shape == (6, expected_length, 32) and padded.isfinite().all()
    torch.testing.assert_close(padded[:5, :19][mask], bert(inputs, mask)[mask], atol=0.05, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("change", ["move", "load", "set_ranges"])
def test_graphs_do_not_replay_freed_weights(encoder, change):
    gpu_encoder, cpu_encoder = load_encoder(encoder).cuda(), load_encoder(encoder)
    for lengths in ([5], [9, 3, 9], [6], [120]):
        assert_matches_cpu(gpu_encoder, cpu_encoder, lengths)
    if change == "move":
        gpu_encoder.cpu()
    elif change == "load":
        cpu_encoder = load_encoder(encoder, seed=1)
        gpu_encoder.load_state_dict(cpu_encoder.state_dict())
    else:
        set_activation_ranges(gpu_encoder, {})
    # Overwrite the freed blocks, and keep them allocated so that the weights cannot return there.
    blocks = [torch.full([size], torch.nan, device="cuda") for size in (32, 1024) * 500]
    if change == "move":
        gpu_encoder.cuda()
    assert_matches_cpu(gpu_encoder, cpu_encoder, [5])
    assert all(block.isnan().all() for block in blocks)


@pytest.mark.gpu
def test_two_models_capture_concurrently(encoder):
    pairs = [(load_encoder(encoder, seed).cuda(), load_encoder(encoder, seed)) for seed in (0, 1)]

    def check_many_shapes(pair):
        for batch_size in (1, 2, 3, 4, 6, 8):
            for length in (5, 20, 30, 40, 60):
                assert_matches_cpu(*pair, [length] * batch_size)

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(check_many_shapes, [*pairs, pairs[0]]))


@pytest.mark.gpu
@pytest.mark.parametrize("adapter_rank", [0, 4])
def test_training_graphs_compute_the_eager_gradients(encoder, adapter_rank):
    eager, graphed = (load_encoder(encoder, 0, adapter_rank).cuda().train() for _ in range(2))
    graphed.uses_training_graphs = True
    for lengths in ([5, 9], [30] * 5, [7, 7], [30] * 5):
        direction = torch.randn(32, device="cuda")
        for model in (eager, graphed):
            model.eval().train()  # as between epochs
            (model(make_sequences(lengths))[:, :5] @ direction).sum().backward()  # accumulates
        for expected, actual in zip(eager.parameters(), graphed.parameters(), strict=True):
            assert (actual.grad is None) == (expected.grad is None)
            if expected.grad is not None:
                assert (actual.grad - expected.grad).norm() < 0.05 * expected.grad.norm() + 0.3
                for parameter in (expected, actual):  # the graphs must read updated weights
                    parameter.data.mul_(1.1)


@pytest.mark.gpu
def test_model_trained_with_graphs_passes_the_int8_check_on_the_gpu(encoder):
    model, history = train_model("hdim-jer", encoder, cuda_graphs=True)
    assert history[-1].selection_metric > 90
    scores = model.evaluate(RECORDS)
    select_precision(model, RECORDS * 20, scores)
    assert get_activation_ranges(model) and model.encoder.device.type == "cuda"
    assert model.evaluate(RECORDS).relation.f1 == scores.relation.f1
    assert model.cpu().evaluate(RECORDS).relation.f1 > 90
