"""Model directories in earlier formats, with random weights seeded by parameter name."""

import json
import shutil
from zlib import crc32

import numpy as np
from safetensors.numpy import save_file


def write_model_directory(directory, encoder, stored):
    """Write the model that `stored`, one line of `earlier_formats.jsonl`, describes."""
    (directory / "encoder").mkdir(parents=True)
    shutil.copy(encoder / "tokenizer.json", directory / "encoder")
    (directory / "encoder" / "config.json").write_text(json.dumps(stored["config"]))
    (directory / "model.json").write_text(json.dumps(stored["card"]))
    weights = {
        name: np.random.RandomState(crc32(name.encode())).normal(0, 0.3, shape).astype(np.float32)
        for name, shape in stored["shapes"].items()
    }
    save_file(weights, directory / "weights.safetensors")
    if range_shapes := stored.get("range_shapes"):
        ranges = {name: np.ones(shape, np.float32) for name, shape in range_shapes.items()}
        save_file(ranges, directory / "int8-ranges.safetensors")
    return directory
