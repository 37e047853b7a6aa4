"""Models that are logged to MLflow without a training run."""

from threatweave.models.serialization import save_model
from threatweave.platform.tracking.registry import TrainedModel
from threatweave.platform.training.post_training import calibrate_and_evaluate


def finalize_model(model, run, directory):
    """Calibrate and evaluate `model` on dev, log the result to `run`, and save the model."""
    result = calibrate_and_evaluate(model, run.corpus.get_split("dev"))
    run.log_result(result)
    save_model(model, directory, run.corpus.origin)
    return TrainedModel(model.family, directory, run, result)
