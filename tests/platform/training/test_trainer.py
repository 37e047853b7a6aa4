"""Tests of step metrics, gradient accumulation, early stopping and checkpoints."""

import random

import pytest
import torch

from tests.samples import CORPUS, RECORDS, build_untrained_model
from threatweave.platform.training.trainer import Trainer


def build_trainer(encoder, **settings):
    model, config = build_untrained_model("hdim-jer", encoder, **settings)
    return Trainer(model, config.training, CORPUS)


def test_step_metrics_cover_every_step(encoder):
    trainer, reported = build_trainer(encoder, epochs=1, batch_pieces=32), []
    (epoch,) = trainer.run_epochs(reported.append)
    steps = [0, *(metrics.step for metrics in reported)]
    assert steps[-1] == reported[-1].total_steps == trainer.step > 1
    loss_sum = sum(
        metrics.loss * (metrics.step - previous)
        for metrics, previous in zip(reported, steps, strict=False)
    )
    assert loss_sum / trainer.step == pytest.approx(epoch.loss, rel=1e-4)
    assert reported[0].loss_components.keys() == {"edge", "label", "entity", "role"}
    assert 0 < reported[-1].learning_rates["head"] < trainer.settings.head_rate


def test_accumulated_gradient_equals_gradient_of_one_batch(encoder):
    def compute_first_moments(split_batch):
        trainer = build_trainer(encoder)
        examples = trainer.model.eval().build_examples(RECORDS, random.Random(0))
        trainer.train_step(split_batch(examples))
        return [state["exp_avg"] for state in trainer.optimizer.state.values()]

    torch.testing.assert_close(
        compute_first_moments(lambda examples: [examples[:1], examples[1:]]),
        compute_first_moments(lambda examples: [examples]),
    )


@pytest.mark.parametrize(
    ("dev_scores", "expected_epochs"),
    [([1, 3, 2, 3, 9, 9], 4), ([0, 0, 0, 0, 1, 2], 6), ([2, 1, 3, 1, 1, 9], 5)],
)
def test_early_stopping(encoder, monkeypatch, dev_scores, expected_epochs):
    trainer, scores = build_trainer(encoder, epochs=6, early_stopping_epochs=2), iter(dev_scores)
    monkeypatch.setattr(trainer.model, "get_selection_metric", lambda _: next(scores))
    assert len(list(trainer.run_epochs())) == expected_epochs


def test_checkpoint_omits_frozen_parameters(encoder):
    trainer, resumed, migrated = (
        build_trainer(encoder, epochs=1, train_vocabulary=False) for _ in range(3)
    )
    list(trainer.run_epochs())
    checkpoint, weights = trainer.state_dict(), trainer.model.state_dict()
    assert len(checkpoint["weights"]) == len(checkpoint["best_weights"]) < len(weights)
    resumed.load_state_dict(checkpoint)
    torch.testing.assert_close(resumed.model.state_dict(), weights, rtol=0, atol=0)

    del checkpoint["step"]  # release 0.3.0 stored all tensors and no step count
    migrated.load_state_dict(checkpoint | {"weights": weights, "best_weights": weights})
    migrated.load_best_weights()
    torch.testing.assert_close(migrated.model.state_dict(), weights, rtol=0, atol=0)
