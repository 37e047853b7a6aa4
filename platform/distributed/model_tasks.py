"""Ensembling and test scoring of saved models, as Ray tasks with reserved resources."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.train import Checkpoint

from threatweave.models.base.predictor import Predictor
from threatweave.models.classifiers.pairs import PairScorer
from threatweave.models.classifiers.vote import BertVote, VotingRule
from threatweave.models.data.records import Record
from threatweave.models.evaluation.metrics import Scores
from threatweave.models.serialization import load_model
from threatweave.platform.cluster.resources import ResourceAllocation
from threatweave.platform.cluster.storage import StorageDirectory
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.distributed.job import JobContext
from threatweave.platform.distributed.worker import prepare_process, upload_model
from threatweave.platform.tracking.ensembles import build_extractor
from threatweave.platform.training.post_training import calibrate_and_evaluate
from threatweave.platform.training.results import TrainingResult

# The ensemble's fitted parameters, and its dev result.
type EnsembleResult = tuple[dict[str, Any], TrainingResult]


class ModelTask:
    """The steps that run on a worker, on the models in `directories`."""

    def __init__(
        self,
        context: JobContext,
        allocation: ResourceAllocation,
        directories: Sequence[StorageDirectory],
    ) -> None:
        device = prepare_process(allocation, context.code_modules)
        self._context = context
        self._corpus: Corpus = ray.get(context.corpus).unpack()
        self._models: list[Predictor] = []
        for stored in directories:
            with Checkpoint(stored.path, stored.filesystem).as_directory() as directory:
                self._models.append(load_model(Path(directory), device))

    def evaluate(self, records: Sequence[Record]) -> tuple[Scores, float]:
        """Return the scores and the selection metric of the only model on `records`."""
        (model,) = self._models
        scores = model.evaluate(records)
        return scores, model.get_selection_metric(scores)

    def build_bert_vote(self, output_id: str, rule: VotingRule) -> EnsembleResult:
        """Combine an R-BERT and a Bert-GAT, and store the ensemble as `output_id`."""
        r_bert, bert_gat = self._models
        assert isinstance(r_bert, PairScorer) and isinstance(bert_gat, PairScorer)
        vote = BertVote.tune_alpha(r_bert, bert_gat, self._corpus.get_split("dev"), rule)
        parameters = {"family": vote.family, "alpha": vote.alpha, "rule": vote.rule}
        return parameters, self._calibrate_and_upload(vote, output_id)

    def build_extractor(self, output_id: str) -> EnsembleResult:
        """Combine an HDIM-JER and an optional Bert-Vote, and store the ensemble as `output_id`."""
        joint, *votes = self._models
        extractor = build_extractor(joint, votes[0] if votes else None, self._corpus)
        return {"weight": extractor.weight}, self._calibrate_and_upload(extractor, output_id)

    def _calibrate_and_upload(self, model: Predictor, output_id: str) -> TrainingResult:
        result = calibrate_and_evaluate(model, self._corpus.get_split("dev"))
        upload_model(model, self._context, output_id)
        return result


def submit_model_task[T](
    name: str,
    step: Callable[[ModelTask], T],
    directories: Sequence[StorageDirectory],
    context: JobContext,
    allocation: ResourceAllocation,
) -> ray.ObjectRef[T]:
    """Run `step` on one worker of `allocation`. `name` identifies the task in the dashboard."""

    def run_step() -> T:
        return step(ModelTask(context, allocation, directories))

    # A process that has used a GPU must exit to release its memory.
    max_calls = 1 if allocation.gpus else 0
    remote = ray.remote(num_cpus=allocation.cpus, num_gpus=allocation.gpus, max_calls=max_calls)
    result: ray.ObjectRef[T] = remote(run_step).options(name=name).remote()
    return result
