"""Low-rank adapters: training, merging, warm starts and the adapter-only export."""

import json
import os
import shutil
import sys

import pytest
import safetensors.torch
import torch
from transformers import AutoModel, DistilBertConfig, T5Config, XLNetConfig

from tests.commands import invoke_cli, run_process
from tests.samples import CORPUS, RECORDS, build_untrained_model, get_triples, train_model
from threatweave.models.classifiers.vote import BertVote
from threatweave.models.common.errors import UserError
from threatweave.models.data.jsonl import serialize_record
from threatweave.models.ensemble import EnsembleExtractor
from threatweave.models.serialization import WEIGHTS_FILE, load_model, save_model
from threatweave.models.text.tokenization import Tokens
from threatweave.platform.training.initial_weights import build_model
from threatweave.platform.training.trainer import Trainer

SEQUENCES = [Tokens([5, 9, 40, 7], [0] * 4), Tokens([11, 12], [0] * 2)]
REVISION = "a" * 40


@pytest.fixture(scope="module", params=["bert", "distilbert"])
def adapted_model(request, encoder, tmp_path_factory):
    """An HDIM-JER with adapters, on our BERT implementation or on a `transformers` model."""
    if request.param == "distilbert":
        encoder = shutil.copytree(encoder, tmp_path_factory.mktemp("distilbert") / "encoder")
        config = DistilBertConfig(vocab_size=200, dim=32, n_layers=1, n_heads=2, hidden_dim=64)
        AutoModel.from_config(config).save_pretrained(encoder)
    return train_model("hdim-jer", encoder, adapter_rank=4, epochs=3)[0].eval()


def encode_sequences(model, grad_enabled=False):
    with torch.set_grad_enabled(grad_enabled):
        return model.encoder(SEQUENCES).detach()


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=0.06, rtol=0)  # bfloat16, where supported


def test_training_changes_every_adapter_and_no_pretrained_weight(adapted_model):
    pretrained = AutoModel.from_pretrained(adapted_model.settings.encoder).state_dict()
    weights = adapted_model.encoder.model.state_dict()
    adapter_names = weights.keys() - pretrained.keys()
    assert len(adapter_names) >= 8 and all(weights[name].any() for name in adapter_names)
    assert all(weights[name].equal(pretrained[name]) for name in weights.keys() - adapter_names)


def test_merged_inference_matches_low_rank_path(adapted_model):
    assert_close(encode_sequences(adapted_model), encode_sequences(adapted_model, True))


@pytest.mark.parametrize("rank", [0, 4, 8])
def test_warm_start_preserves_output_at_any_rank(adapted_model, rank, tmp_path):
    save_model(adapted_model, tmp_path, CORPUS.origin)
    untrained, config = build_untrained_model(
        "hdim-jer", adapted_model.settings.encoder, adapter_rank=rank
    )
    model = build_model(config.with_values({"start_from": str(tmp_path)}), CORPUS.schema).eval()
    assert_close(encode_sequences(model), encode_sequences(adapted_model))
    assert model.get_trained_state().keys() == untrained.get_trained_state().keys()
    if rank == 8:
        with pytest.raises(UserError, match="frozen weights or tokenizer differ"):
            save_model(model, tmp_path / "adapters", CORPUS.origin, adapters_only=True)


def test_checkpoint_omits_frozen_weights_and_resumes(encoder):
    def build_trainer():
        model, config = build_untrained_model("r-bert", encoder, adapter_rank=2, epochs=1)
        return Trainer(model, config.training, CORPUS)

    trainer, resumed = build_trainer(), build_trainer()
    list(trainer.run_epochs())
    checkpoint = trainer.state_dict()
    encoder_keys = [key for key in checkpoint["weights"] if key.startswith("encoder.model.")]
    assert encoder_keys and all(".adapter." in key for key in encoder_keys)
    resumed.load_state_dict(checkpoint)
    assert encode_sequences(resumed.model.eval()).equal(encode_sequences(trainer.model))


def test_adapter_export_round_trips(adapted_model, tmp_path):
    save_model(adapted_model, tmp_path / "full", CORPUS.origin)
    invoke_cli("models", "export", tmp_path / "full", "--adapters", "--out", tmp_path / "adapters")
    tensors = safetensors.torch.load_file(tmp_path / "adapters" / WEIGHTS_FILE)
    assert {tensor.dtype for tensor in tensors.values()} == {torch.float16}
    assert not any("embeddings" in name for name in tensors)
    assert not list((tmp_path / "adapters").rglob("tokenizer.json"))
    loaded = load_model(tmp_path / "adapters")
    assert_close(encode_sequences(loaded), encode_sequences(adapted_model))
    assert [*map(get_triples, loaded.predict(RECORDS))] == [
        *map(get_triples, adapted_model.predict(RECORDS))
    ]


def test_exported_ensemble_loads_its_encoder_from_the_hub_cache(encoder, tmp_path, monkeypatch):
    repository = tmp_path / "hub" / "models--example--tiny"
    shutil.copytree(encoder, repository / "snapshots" / REVISION)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(REVISION)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    joint, r_bert, bert_gat = (
        build_untrained_model(family, "example/tiny", adapter_rank=2)[0]
        for family in ("hdim-jer", "r-bert", "bert-gat")
    )
    extractor = EnsembleExtractor(joint, BertVote(r_bert, bert_gat, alpha=0.5), weight=0.5)
    adapters, full = tmp_path / "adapters", tmp_path / "full"
    save_model(extractor, adapters, CORPUS.origin, adapters_only=True)
    config = json.loads((adapters / "hdim-jer/encoder/config.json").read_text())
    assert config["pretrained_revision"] == REVISION

    (repository / "refs" / "main").write_text("b" * 40)  # the pinned revision must be used
    script = (
        "import sys; from threatweave.serve import Extractor; Extractor.load(sys.argv[1]);"
        "print('transformers' in sys.modules)"
    )
    monkeypatch.setenv("HF_HUB_CACHE", os.fspath(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert run_process(sys.executable, "-c", script, adapters).stdout == "False\n"

    invoke_cli("models", "export", adapters, "--out", full)
    expected = load_model(adapters).predict(RECORDS[:2])
    shutil.rmtree(repository)
    assert load_model(full).predict(RECORDS[:2]) == expected
    with pytest.raises(UserError, match=f"Cannot download .* example/tiny .revision {REVISION}"):
        load_model(adapters)


def test_adapter_export_rejects_a_fully_fine_tuned_model(encoder, tmp_path):
    model, _ = build_untrained_model("r-bert", encoder)
    with pytest.raises(UserError, match="adapter_rank=0"):
        save_model(model, tmp_path, CORPUS.origin, adapters_only=True)


def test_adapters_require_linear_layers(encoder):
    with pytest.raises(UserError, match="adapter_rank=2 requires"):
        build_untrained_model("atgcn", encoder, adapter_rank=2, contextual=False)


@pytest.mark.parametrize("config", [T5Config(), XLNetConfig()], ids=["t5", "xlnet"])
def test_unsuitable_encoder_is_rejected(config, tmp_path):
    config.save_pretrained(tmp_path)
    with pytest.raises(UserError, match=f"model_type={config.model_type}.*encoder-only"):
        build_untrained_model("hdim-jer", tmp_path)


def test_export_assembles_an_extractor(extractor_directory, tmp_path):
    (tmp_path / "data").mkdir()
    for split in ("train", "dev"):
        (tmp_path / "data" / f"{split}.jsonl").write_text("\n".join(map(serialize_record, RECORDS)))
    joint, vote = extractor_directory / "hdim-jer", extractor_directory / "bert-vote"
    options = ["--vote", vote, "--data", tmp_path / "data", "--out", tmp_path / "extractor"]
    invoke_cli("models", "export", joint, *options)
    extractor = load_model(tmp_path / "extractor")
    assert extractor.vote and extractor.evaluate(RECORDS).relation.f1 == 100
