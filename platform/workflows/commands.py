"""The `train` and `sweep` commands: argument resolution and dispatch to the workflows."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from threatweave.models.common.atomic_write import prepare_output_directory
from threatweave.models.common.errors import UserError
from threatweave.models.common.user_code import import_modules_from_environment, import_user_module
from threatweave.models.registry import list_user_modules
from threatweave.platform.cluster.resources import ResourceRequest, get_gpu_memory_gb
from threatweave.platform.cluster.session import is_external_cluster, ray_session
from threatweave.platform.datasets.catalog import CORPORA, load_corpus
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.reports.artifact import log_report
from threatweave.platform.reports.run_reader import find_root_runs
from threatweave.platform.reports.tables import build_comparison_table
from threatweave.platform.training.config import (
    AUTO_PRESET,
    DEFAULT_PRESET,
    GPU_PRESET,
    build_configs,
    flatten_configs,
)
from threatweave.platform.training.warm_start import configure_warm_start
from threatweave.platform.tuning.ablation import Ablation
from threatweave.platform.tuning.search_space import SearchSpace
from threatweave.platform.tuning.space_files import load_space, parse_space
from threatweave.platform.workflows.ablation import run_ablation
from threatweave.platform.workflows.options import CommandOptions, SweepOptions, TrainOptions
from threatweave.platform.workflows.results import AblationResult, SweepResult, TrainResult
from threatweave.platform.workflows.resume_state import ResumeState
from threatweave.platform.workflows.sweep import run_sweep
from threatweave.platform.workflows.train import train_family
from threatweave.platform.workflows.workspace import open_workspace
from threatweave.serve.registry.connection import tolerate_outages
from threatweave.serve.registry.resolver import resolve_model

if TYPE_CHECKING:
    from pandas import DataFrame

log = logging.getLogger(__name__)

type LinesCallback = Callable[[list[str]], None]


@dataclass(frozen=True)
class MultiSweepResult:
    """The results of one command's several spaces, by space name."""

    name: str
    results: dict[str, SweepResult | AblationResult]

    def __str__(self) -> str:
        return "\n".join(map(str, self.results.values()))

    def to_dataframe(self) -> DataFrame:
        """Return the rows of every result, with a `space` column."""
        from pandas import concat

        frames = {name: result.to_dataframe() for name, result in self.results.items()}
        return concat(frames, names=["space"]).reset_index("space").reset_index(drop=True)


def run_train_command(
    options: TrainOptions, on_summary: LinesCallback = lambda lines: None
) -> TrainResult:
    """Run or resume a `train` command. `on_summary` receives the lines to print."""
    state = _open_state("train", options, family=options.family, start=options.source_model)
    arguments, resolved = state.arguments, state.resolved
    if "family" not in arguments:
        raise UserError("Specify a FAMILY to train, or --resume.")
    output_location = state.resolve_location("out", options.output_directory)
    output_directory = prepare_output_directory(Path(output_location)) if output_location else None
    family = arguments["family"]
    overrides = arguments.get("settings", {})
    preset = arguments.get("preset", AUTO_PRESET)
    request = ResourceRequest(options.workers, options.cpus, options.gpus)
    with _connect_if_external(state):
        if preset == AUTO_PRESET:
            preset = resolved.setdefault("preset", _select_preset(request))
            log.info("Preset: %s", preset)
        configs = build_configs(family, preset, overrides)
        corpus = _resolve_corpus(state, options)
        if "start" in arguments:
            # A resumed command uses the same model, even if its alias has been reassigned.
            if not resolved.get("start"):
                resolved["start"] = str(resolve_model(arguments["start"]).directory)
            start_directory = Path(resolved["start"])
            configs, corpus = configure_warm_start(start_directory, configs, overrides, corpus)
        settings = flatten_configs(configs)
        _store_options(state, options, family=family, preset=preset, set=settings)
        with open_workspace(corpus, configs, state, request) as workspace, tolerate_outages():
            seed_count = arguments.get("seeds", 1)
            result = train_family(family, configs, seed_count, workspace, output_directory)
            on_summary(result.lines)
    _finish_command(state)
    return result


def run_sweep_command(
    options: SweepOptions, on_summary: LinesCallback = lambda lines: None
) -> SweepResult | AblationResult | MultiSweepResult:
    """Run or resume a `sweep` command. `on_summary` receives each space's lines as it finishes."""
    sweep_keys = {"spaces", "split", "trials", "minutes", "finalists"}
    state = _open_state("sweep", options, **options.model_dump(include=sweep_keys))
    request = ResourceRequest(options.workers, options.cpus, options.gpus)
    results: dict[str, SweepResult | AblationResult] = {}
    with _connect_if_external(state):
        spaces = _resolve_spaces(state, request)
        corpus = _resolve_corpus(state, options)
        if any(isinstance(space, Ablation) and space.split == "test" for space in spaces.values()):
            corpus.get_split("test")  # raises UserError before training if the split is missing
        configs = [config for space in spaces.values() for config in space.build_all_configs()]
        _store_options(state, options)
        with open_workspace(corpus, configs, state, request) as workspace, tolerate_outages():
            for name, space in spaces.items():
                if isinstance(space, Ablation):
                    results[name] = run_ablation(space, name, workspace)
                else:
                    results[name] = run_sweep(space, name, workspace)
                on_summary(results[name].lines)
    if sum(isinstance(space, SearchSpace) for space in spaces.values()) > 1:
        _, root_runs = find_root_runs(state.name)
        on_summary(["", *build_comparison_table(root_runs).format_lines()])
    _finish_command(state)
    return MultiSweepResult(state.name, results) if len(results) > 1 else results.popitem()[1]


def _open_state(command: str, options: CommandOptions, **arguments: Any) -> ResumeState:
    """Import the user's model families, and create or load the command's state."""
    modules = [*map(import_user_module, options.code), *import_modules_from_environment()]
    if not options.resume:
        # Workers also need the families that a Python caller has imported without `code`.
        modules += list_user_modules()
        arguments["code"] = list(dict.fromkeys(modules))
    arguments |= {"preset": options.preset, "seeds": options.seeds, "settings": options.overrides}
    state = ResumeState.open(command, options.resume, **arguments)
    for module in state.arguments.get("code", ()):
        import_user_module(module)
    return state


def _connect_if_external(state: ResumeState) -> AbstractContextManager[None]:
    """Connect to an external cluster early, because the automatic preset depends on its nodes."""
    if is_external_cluster():
        return ray_session(code_modules=state.arguments.get("code", ()))
    return nullcontext()


def _store_options(state: ResumeState, options: CommandOptions, **resolved_options: Any) -> None:
    """Store in `state` the `--config` file that the command's runs log."""
    fields = {key: value for key, value in state.arguments.items() if key != "settings"}
    fields |= {key: state.resolved.get(key) for key in ("data", "schema")}
    fields["from"] = fields.pop("start", None) and state.resolved["start"]
    fields |= options.model_dump(include={"workers", "cpus", "gpus"}, exclude_defaults=True)
    fields |= {"set": state.arguments.get("settings")} | resolved_options
    specified = {key: value for key, value in fields.items() if value is not None}
    state.resolved["options"] = state.resolved.get("options", {}) | specified


def _finish_command(state: ResumeState) -> None:
    log_report(state.name)
    log.info("For learning curves and error analysis: threatweave report %s", state.name)


def _resolve_spaces(
    state: ResumeState, request: ResourceRequest
) -> dict[str, SearchSpace | Ablation]:
    """Return the spaces by unique name. A resumed command reads them from `state`, not files."""
    options = dict(state.arguments)
    names = options.pop("spaces", None)
    overrides = options.pop("settings", {})
    if not names:
        raise UserError("Specify a SPACE to sweep, or --resume.")
    if "spaces" not in state.resolved:
        auto_preset = _select_preset(request)
        stem_counts = Counter[str]()
        serialized_spaces = {}
        for name in names:
            stem = Path(name).stem
            stem_counts[stem] += 1
            unique_name = stem if stem_counts[stem] == 1 else f"{stem} ({stem_counts[stem]})"
            space = load_space(name, overrides, auto_preset, **options)
            serialized_spaces[unique_name] = space.model_dump()
        state.resolved["spaces"] = serialized_spaces
    return {name: parse_space(fields) for name, fields in state.resolved["spaces"].items()}


def _resolve_corpus(state: ResumeState, options: CommandOptions) -> Corpus:
    """Load the corpus from the arguments, or from the locations that `state` has stored."""
    data_location = state.resolve_location("data", options.data, CORPORA)
    schema_location = state.resolve_location("schema", options.schema_path)
    if data_location is None:
        raise UserError("Specify a corpus with --data.")
    return load_corpus(data_location, Path(schema_location) if schema_location else None)


def _select_preset(request: ResourceRequest) -> str:
    """Return the preset that `auto` resolves to on the available hardware."""
    if request.gpus is not None:
        has_gpu = request.gpus > 0
    elif is_external_cluster():
        has_gpu = get_gpu_memory_gb() > 0  # Ray also counts GPUs that torch cannot use
    else:
        has_gpu = torch.cuda.is_available()
    return GPU_PRESET if has_gpu else DEFAULT_PRESET
