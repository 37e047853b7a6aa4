"""The encoder wrapper, its BERT implementation, int8 quantization and CUDA graphs."""

import json
import shutil
import sys
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AlbertConfig, AutoModel, DistilBertConfig

from tests.commands import run_process
from tests.samples import CORPUS, RECORDS, build_untrained_model, train_model
from threatweave.models.base.activation_ranges import measure_activation_ranges
from threatweave.models.common.config import ModelSettings
from threatweave.models.common.errors import UserError
from threatweave.models.encoders.encoder import Encoder
from threatweave.models.nn import device
from threatweave.models.nn.dropout import Dropout
from threatweave.models.nn.fused_linear import FusedLinear
from threatweave.models.nn.quantization import (
    get_activation_ranges,
    has_fixed_scales,
    set_activation_ranges,
)
from threatweave.models.serialization import INT8_RANGES_FILE, load_model, save_model
from threatweave.models.text.tokenization import Tokens
from threatweave.platform.training.post_training import select_precision

ARCHITECTURES = ["bert", "roberta"]
requires_int8 = pytest.mark.skipif(not device.supports_int8("cpu"), reason="no AVX2")


def load_encoder(directory):
    return Encoder.from_pretrained(ModelSettings(encoder=str(directory))).eval()


def make_sequences(lengths):
    generator = torch.Generator().manual_seed(0)
    return [
        Tokens(torch.randint(4, 99, [length], generator=generator).tolist(), [0] * length)
        for length in lengths
    ]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_weights_without_a_tokenizer_are_rejected(encoders, architecture, tmp_path):
    ignore = shutil.ignore_patterns("tokenizer*")
    directory = shutil.copytree(encoders[architecture], tmp_path / "encoder", ignore=ignore)
    with pytest.raises(UserError, match="tokenizer's files are missing"):
        load_encoder(directory)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_bert_matches_transformers(encoders, architecture, monkeypatch, tmp_path):
    monkeypatch.setattr(device, "supports_bf16", lambda device_type: False)
    reference = AutoModel.from_pretrained(encoders[architecture]).eval()
    torch.manual_seed(0)
    for parameter in reference.parameters():  # default weights are too small to expose errors
        torch.nn.init.normal_(parameter, std=0.3)
    reference.save_pretrained(shutil.copytree(encoders[architecture], tmp_path / "encoder"))
    model = load_encoder(tmp_path / "encoder")

    @given(
        st.lists(st.integers(1, 12), min_size=1, max_size=5),
        st.sampled_from([0, 20]),
        st.booleans(),
    )
    def check_outputs_match(lengths, padded_length, grad_enabled):
        sequences = make_sequences(lengths)
        with torch.set_grad_enabled(grad_enabled):
            outputs = model(sequences, padded_length=padded_length)
        for tokens, actual in zip(sequences, outputs, strict=True):
            ids = torch.tensor([model.prefix_ids + tokens.ids + model.suffix_ids])
            expected = reference(ids).last_hidden_state[0]
            torch.testing.assert_close(actual[: len(expected)], expected, atol=1e-5, rtol=1e-4)

    check_outputs_match()


@pytest.mark.parametrize("padded_length", [0, 12], ids=["unpadded", "padded"])
@pytest.mark.parametrize("dropout_key", ["attention_probs_dropout_prob", "hidden_dropout_prob"])
def test_dropout_matches_transformers(encoder, dropout_key, padded_length, monkeypatch, tmp_path):
    monkeypatch.setattr(device, "supports_bf16", lambda device_type: False)
    reference = AutoModel.from_pretrained(encoder, **{dropout_key: 0.25})
    torch.manual_seed(0)
    for parameter in reference.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    reference.save_pretrained(shutil.copytree(encoder, tmp_path / "encoder"))
    model, (tokens,), sample_count = load_encoder(tmp_path / "encoder"), make_sequences([4]), 2000
    token_ids = torch.tensor([model.prefix_ids + tokens.ids + model.suffix_ids] * sample_count)

    with torch.no_grad():
        # The two implementations draw different masks, so compare the output distributions.
        actual = model.train()([tokens] * sample_count, padded_length=padded_length)
        expected = reference.train()(token_ids).last_hidden_state
        expected_std = expected.std(0).mean().item()
        assert actual.std(0).mean().item() == pytest.approx(expected_std, rel=0.03)
        assert (actual.mean(0) - expected.mean(0)).abs().mean() < 0.05 * expected_std

        actual = model.eval()([tokens], padded_length=padded_length)
        expected = reference.eval()(token_ids[:1]).last_hidden_state
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "config",
    [
        DistilBertConfig(vocab_size=200, dim=32, n_layers=1, n_heads=2, hidden_dim=64),
        AlbertConfig(
            vocab_size=200,
            embedding_size=16,
            hidden_size=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=64,
        ),
    ],
    ids=["distilbert", "albert"],
)
def test_other_architectures_train_and_load(encoder, config, tmp_path):
    AutoModel.from_config(config).save_pretrained(shutil.copytree(encoder, tmp_path / "other"))
    model, history = train_model("bert-gat", tmp_path / "other", epochs=3)
    assert history[-1].loss < history[0].loss / 2
    save_model(model, tmp_path / "saved", CORPUS.origin)
    assert load_model(tmp_path / "saved").predict(RECORDS) == model.predict(RECORDS)


@requires_int8
@pytest.mark.parametrize("fixed_scales", [False, True])
@pytest.mark.parametrize("family", ["hdim-jer", "bert-gat"])
def test_int8_is_close_and_does_not_depend_on_the_batch(trained, family, fixed_scales, tmp_path):
    save_model(trained(family), tmp_path, CORPUS.origin)
    model, sequences = load_model(tmp_path), make_sequences([7, 3, 7, 30, 12])
    ranges = measure_activation_ranges(model, RECORDS)
    with torch.inference_mode():
        float_output = model.encoder(sequences)
        set_activation_ranges(model, ranges, fixed_scales)
        int8_output = model.encoder(sequences)
        assert 0 < (int8_output - float_output).abs().mean() < 0.05 * float_output.abs().mean()
        for tokens, batched in zip(sequences, int8_output, strict=True):
            (single,) = model.encoder([tokens])
            assert single.equal(batched[: len(single)])
    save_model(model, tmp_path, CORPUS.origin)
    with torch.inference_mode():
        assert load_model(tmp_path).encoder(sequences).equal(int8_output)


def test_format_2_loads_with_per_token_scales(trained, tmp_path):
    save_model(trained("hdim-jer"), tmp_path, CORPUS.origin)
    model = load_model(tmp_path)
    set_activation_ranges(model, measure_activation_ranges(model, RECORDS), weight_bits=8)
    save_model(model, tmp_path, CORPUS.origin)
    metadata = json.loads((tmp_path / "model.json").read_text()) | {"format_version": 2}
    for newer_field in ("fixed_scales", "int8_weight_bits", "adapters_only"):
        del metadata[newer_field]
    (tmp_path / "model.json").write_text(json.dumps(metadata))
    loaded = load_model(tmp_path)
    assert get_activation_ranges(loaded) and not has_fixed_scales(loaded)
    assert loaded.predict(RECORDS) == model.predict(RECORDS)


@requires_int8
@pytest.mark.parametrize("fixed_scales", [False, True])
def test_int8_is_accurate_with_outlier_input_channel(fixed_scales):
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(64, 64), torch.randn(50, 64)
    inputs[:, 0], layer.weight.data[:, 0] = 300, 1e-4
    fused_layer = FusedLinear(layer).eval()
    fused_layer.activation_max, fused_layer.fixed_scales = inputs.abs().amax(0), fixed_scales
    with torch.inference_mode():
        assert (fused_layer(inputs) - layer(inputs)).std() < 0.05 * layer(inputs).std()


@requires_int8
def test_int8_is_accurate_with_outlier_intermediate_channel():
    torch.manual_seed(0)
    up_projection, down_projection, inputs = (
        torch.nn.Linear(64, 192),
        torch.nn.Linear(192, 64),
        torch.randn(50, 64),
    )
    up_projection.bias.data[7], down_projection.weight.data[:, 7] = 300, 1e-3
    first, second = FusedLinear(up_projection).eval(), FusedLinear(down_projection).eval()
    with torch.inference_mode():
        activations = torch.nn.functional.gelu(up_projection(inputs))
        first.activation_max, second.activation_max = (
            inputs.abs().amax(0),
            activations.abs().amax(0),
        )
        first.fixed_scales = True
        error = first(inputs, second) - down_projection(activations)
        assert 0 < error.abs().mean() < 0.03 * down_projection(activations).std()


@requires_int8
def test_static_scales_require_dev_set_larger_than_calibration_sample(extractor_directory):
    model = load_model(extractor_directory / "hdim-jer")
    for dev_records, expect_fixed_scales in ((RECORDS * 20, True), (RECORDS, False)):
        select_precision(model, dev_records, model.evaluate(dev_records))
        assert get_activation_ranges(model) and has_fixed_scales(model) == expect_fixed_scales


@pytest.mark.parametrize("family", ["hdim-jer", "hdim-jer on tokens", "atgcn", "r-bert"])
def test_missing_or_unexpected_int8_key_is_rejected(encoder, family, tmp_path):
    settings = {} if family == "r-bert" else {"document_level": True}
    model, _ = build_untrained_model(family, encoder, **settings)
    ranges = dict(measure_activation_ranges(model, RECORDS))
    set_activation_ranges(model, ranges)
    save_model(model, tmp_path, CORPUS.origin)
    assert get_activation_ranges(load_model(tmp_path)).keys() == ranges.keys()

    for missing_key in ranges:
        remaining = {key: value for key, value in ranges.items() if key != missing_key}
        safetensors.torch.save_file(remaining, tmp_path / INT8_RANGES_FILE)
        with pytest.raises(UserError, match=f"missing keys ..{missing_key}'"):
            load_model(tmp_path)

    safetensors.torch.save_file(ranges | {"renamed": torch.ones(32)}, tmp_path / INT8_RANGES_FILE)
    with pytest.raises(UserError, match=r"unexpected keys ..renamed'"):
        load_model(tmp_path)


@requires_int8
def test_int8_is_disabled_if_f1_drop_exceeds_limit(extractor_directory):
    model = load_model(extractor_directory / "hdim-jer")
    float_scores = model.evaluate(RECORDS)
    assert select_precision(model, RECORDS, float_scores) == 0 and get_activation_ranges(model)
    higher_scores = replace(
        float_scores, relation=replace(float_scores.relation, f1=float_scores.relation.f1 + 0.6)
    )
    assert select_precision(model, RECORDS, higher_scores) > 0.5 and not get_activation_ranges(
        model
    )


def test_dropout_zeroes_expected_fraction_and_preserves_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.1)(torch.ones(301, 333))
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.005)


def test_extracting_imports_neither_transformers_nor_ray_nor_mlflow(extractor_directory):
    script = (
        "import sys; from threatweave.serve import Extractor;"
        "Extractor.load(sys.argv[1]).extract(['APT28 used X-Agent.']);"
        "print(sorted({'transformers', 'ray', 'mlflow', 'torch'} & sys.modules.keys()))"
    )
    assert run_process(sys.executable, "-c", script, extractor_directory).stdout == "['torch']\n"
