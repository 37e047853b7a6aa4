"""Formats 1 to 3. `earlier_formats.jsonl` holds the files and losses of releases 0.1 to 0.3."""

import json
import random
from pathlib import Path

import pytest

from tests.models.earlier_formats import write_model_directory
from tests.samples import RECORDS
from threatweave.models.evaluation.calibration import Calibration
from threatweave.models.nn import device
from threatweave.models.nn.quantization import (
    get_activation_ranges,
    has_fixed_scales,
    set_activation_ranges,
)
from threatweave.models.serialization import load_model

FIXTURE_PATH = Path(__file__).with_name("earlier_formats.jsonl")
STORED_MODELS = [json.loads(line) for line in FIXTURE_PATH.read_text().splitlines()]


@pytest.mark.parametrize(
    "stored",
    STORED_MODELS,
    ids=lambda stored: "{family}-{format_version}".format_map(stored["card"]),
)
def test_model_loads_and_reproduces_loss(stored, encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(device, "supports_bf16", lambda device_type: False)
    model = load_model(write_model_directory(tmp_path / "model", encoder, stored))
    assert get_activation_ranges(model).keys() == stored.get("range_shapes", {}).keys()
    assert has_fixed_scales(model) == stored["card"].get("fixed_scales", False)
    assert model.calibration == Calibration()
    set_activation_ranges(model, {})  # the stored loss is in float32
    loss = model.compute_loss(model.build_examples(RECORDS, random.Random(0)))
    assert loss.item() == pytest.approx(stored["loss"], rel=1e-5)
