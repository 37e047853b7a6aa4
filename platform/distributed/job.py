"""The inputs of a training job. Ray's helper processes load this module, so it avoids torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ray import ObjectRef
from ray.util.queue import Queue

from threatweave.platform.cluster.resources import ResourceAllocation
from threatweave.platform.cluster.storage import StorageDirectory

if TYPE_CHECKING:
    from threatweave.platform.training.results import EpochResult

# The settings that determine a model's initial weights.
INITIAL_WEIGHTS_SETTINGS = ("encoder", "contextual", "start_from")
MAX_FAILURES = 3  # restarts after a lost worker
CHECKPOINT_FILE = "state.pt"

type WeightsKey = tuple[object, ...]


def make_weights_key(family: str, values: Mapping[str, Any]) -> WeightsKey:
    """Return a key that is equal for configs that share their initial weights."""
    return *(values[key] for key in INITIAL_WEIGHTS_SETTINGS), values["start_from"] and family


@dataclass(frozen=True)
class JobOptions:
    """The steps that follow training."""

    evaluate: bool = True  # False skips every step, as in a trial
    save_model: bool = True
    quantize: bool = True
    profile: bool = False


@dataclass(frozen=True)
class JobContext:
    """What all jobs of one command share."""

    corpus: ObjectRef[Any]
    initial_weights: dict[WeightsKey, ObjectRef[Any]]
    storage: StorageDirectory
    events: Queue  # of (job ID, event), read by the driver's `ProgressMonitor`
    code_modules: tuple[str, ...] = ()  # modules that register the user's model families
    # By job ID, the checkpoints of an earlier driver that Ray does not find by itself.
    checkpoint_paths: dict[str, str] = field(default_factory=dict)

    def get_model_directory(self, job_id: str) -> StorageDirectory:
        """Return the location of a job's final model."""
        return self.storage / "models" / job_id


@dataclass(frozen=True)
class Job:
    """One model to train."""

    id: str  # unchanged when the job resumes
    name: str  # for Ray's dashboard
    family: str
    values: dict[str, Any]
    allocation: ResourceAllocation
    options: JobOptions
    context: JobContext

    @property
    def run_name(self) -> str:
        """The name of the Ray Train run. Ray resumes a run whose name it finds in storage."""
        return f"{self.name.replace(' ', '-')}-{self.id}"

    def publish_event(self, event: object) -> None:
        """Send `event` to the driver. See `ProgressMonitor` for the event types."""
        self.context.events.put((self.id, event))

    def delete_checkpoints(self) -> None:
        """Delete the files of the Ray Train run."""
        (self.context.storage / self.run_name).delete()


@dataclass(frozen=True)
class Phase:
    """The event that a job has entered the phase `description`."""

    description: str


@dataclass(frozen=True)
class Recovery:
    """The event that a job has lost its worker or loaded a checkpoint."""

    description: str
    # The checkpoint's epochs, the last of which a killed driver may not have logged.
    history: Sequence[EpochResult] = ()
