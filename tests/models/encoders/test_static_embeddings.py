"""Word vector files as encoders."""

import pytest
import torch

from tests.samples import CORPUS, RECORDS, train_model
from threatweave.models.common.errors import UserError
from threatweave.models.encoders.static_embeddings import read_word_vectors
from threatweave.models.serialization import load_model, save_model
from threatweave.models.text.words import WORD_PATTERN

GLOVE = "the 0.5 -1\n. . . 2 3e-1\n2019 1 1\ncafé\u00a0noir 0 4\n"


@pytest.mark.parametrize(
    "text",
    [
        GLOVE,
        "4 2\n" + GLOVE.replace("\n", " \n"),
        "\ufeff" + GLOVE.replace("\n", "\r\n"),
        GLOVE.replace("the ", "the\t") + "\n\n",
        GLOVE.rstrip(),
    ],
    ids=["glove", "word2vec", "windows", "tabs", "no-final-newline"],
)
def test_reads_common_word_vector_formats(tmp_path, text):
    (tmp_path / "vectors.txt").write_bytes(text.encode())
    vectors, tokenizer = read_word_vectors(tmp_path / "vectors.txt")
    assert vectors.equal(torch.tensor([[0, 0], [0.5, -1], [2, 0.3], [1, 1], [0, 4]]))
    assert tokenizer.encode("The 2019, unseen").ids == [1, 3, 0, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has 0 word vectors"),
        (b"3 2\na 1 2\n", "has 1 word vectors, not 3"),
        (b"a 1 2\nb 1\n", "line 2: expected a word and 2 numbers"),
        (b"a 1 2\nb 1 2 3\n", "line 2"),
        (b"a 1 2\nb 1 nan\n", "line 2"),
        (b"a 0,5 1,5\n", "line 1"),
        (b"1 2\na \xcd\xcc\x8c\x3f\x00\x00", "not UTF-8"),
    ],
)
def test_invalid_file_error_names_cause(tmp_path, content, message):
    (tmp_path / "vectors.txt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_word_vectors(tmp_path / "vectors.txt")


def test_atgcn_trains_on_word_vectors_and_loads_without_their_file(tmp_path):
    words = sorted(
        {word.lower() for record in RECORDS for word in WORD_PATTERN.findall(record.text)}
    )
    torch.manual_seed(0)
    lines = (" ".join([word, *map(str, torch.randn(20).tolist())]) for word in words)
    (file := tmp_path / "glove.txt").write_text("\n".join(lines))
    model, history = train_model("atgcn", file, epochs=20)
    assert history[-1].selection_metric == 100
    save_model(model, tmp_path / "saved", CORPUS.origin)
    file.unlink()
    assert load_model(tmp_path / "saved").predict(RECORDS) == model.predict(RECORDS)
