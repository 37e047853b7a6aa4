"""The mean and standard deviation of F1 over seeds, logged and formatted."""

from collections.abc import Sequence

from threatweave.models.registry import TRAINABLE_FAMILIES
from threatweave.platform.reports.statistics import Sample
from threatweave.platform.tracking.registry import TrainedModel
from threatweave.platform.tracking.runs import TrackedRun
from threatweave.platform.workflows.multi_seed import GroupResult

_JOINT_METRICS = ("entity_f1", "relation_f1", "relation_strict_f1", "relation_macro_f1")
_CLASSIFIER_METRICS = ("relation_f1", "relation_macro_f1")


def summarize_group(result: GroupResult, parent_run: TrackedRun) -> list[str]:
    """Log each family's dev statistics to `parent_run`, and return one line per family."""
    return [summarize_seeds(list(models.values()), parent_run, "dev") for models in result.values()]


def summarize_seeds(models: Sequence[TrainedModel], parent_run: TrackedRun, split: str) -> str:
    """Log the statistics of one family's `models` on `split`, and return them as a line."""
    family = models[0].family
    is_joint = family in TRAINABLE_FAMILIES and TRAINABLE_FAMILIES[family].predicts_entities
    statistics = []
    metrics: Sequence[str] = _JOINT_METRICS if is_joint else _CLASSIFIER_METRICS
    if is_joint and TRAINABLE_FAMILIES[family].labels_sentences:
        metrics = ["techniques_f1"]
    for metric in metrics:
        if split == "dev":
            seed_key, parent_key = f"best_{metric}", f"{family}.{metric}"
        else:
            seed_key, parent_key = f"{split}_{metric}", f"{family}.{split}_{metric}"
        sample = Sample([model.run.metrics[seed_key] for model in models])
        parent_metrics = {f"{parent_key}.mean": sample.mean}
        if sample.std is not None:
            parent_metrics[f"{parent_key}.sd"] = sample.std
        parent_run.log_metrics(parent_metrics)
        label = metric.removesuffix("_f1").replace("_", " ")
        statistics.append(f"{label} {sample}")
    conditions = "1 seed" if len(models) == 1 else f"{len(models)} seeds"
    if not is_joint:
        conditions += ", given entities"
    corpus_name = parent_run.corpus.name
    return f"{family} on {corpus_name} {split}, F1 ({conditions}): {', '.join(statistics)}"
