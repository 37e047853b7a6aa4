"""The `threatweave models` commands, which manage the model registry."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from threatweave.models.common.errors import UserError
from threatweave.platform.cli.options import MODEL_HELP, check_output_path
from threatweave.platform.reports.table import print_table

app = Typer(help="List, promote and export registered models.", no_args_is_help=True)


@app.command("list")
def list_models() -> None:
    """List every registered model version with its dev F1."""
    from threatweave.platform.tracking.registry import list_versions

    rows = [
        (
            f"models:/{version.name}/{version.version}",
            "@champion" if is_champion else "",
            version.tags["family"],
            version.tags["corpus"],
            f"{float(version.tags['dev_f1']):.1f}",
        )
        for version, is_champion in list_versions()
    ]
    print_table([("MODEL", "ALIAS", "FAMILY", "TRAINED ON", "DEV F1"), *rows])


@app.command("promote")
def promote_model(
    model: Annotated[str, Argument(help="A model version, as models:/NAME/VERSION, or `bundled`.")],
) -> None:
    """Set the champion alias on a version. An extractor also becomes the default model."""
    from threatweave.models.bundled import BUNDLED_MODEL_NAME
    from threatweave.models.serialization import load_model
    from threatweave.platform.tracking.registry import promote_version, reset_default_model
    from threatweave.serve.registry.client import fetch_model_directory
    from threatweave.serve.registry.resolver import resolve_model, resolve_version

    if model == BUNDLED_MODEL_NAME:
        resolve_model(model)  # raises UserError if it is not installed
        reset_default_model()
        print("The bundled model is now the default.")
        return
    version = resolve_version(model)
    if version is None:
        raise UserError(f"'{model}' is not a URI such as models:/NAME/VERSION.")
    load_model(fetch_model_directory(version))  # raises UserError if it is corrupt
    promote_version(version)
    print(f"models:/{version.name}@champion is now version {version.version}")


@app.command("export")
def export_model(
    model: Annotated[str, Argument(help=MODEL_HELP)],
    output_directory: Annotated[
        Path, Option("--out", help="A new or empty directory.", callback=check_output_path)
    ],
    data: Annotated[
        str | None,
        Option(
            "--data",
            metavar="DATA",
            help="Revalidate int8 and recalibrate the scores on the dev split of this corpus.",
        ),
    ] = None,
    vote: Annotated[
        str | None,
        Option(
            "--vote",
            metavar="MODEL",
            help="A Bert-Vote to combine with an HDIM-JER into an extractor. Requires --data.",
        ),
    ] = None,
    adapters_only: Annotated[
        bool,
        Option(
            "--adapters",
            help="Write only the trained tensors, in float16. Loading fetches the encoder.",
        ),
    ] = False,
) -> None:
    """Copy a model to a self-contained directory, or export only its adapters and heads."""
    from threatweave.platform.workflows.export_model import export_model_directory

    for line in export_model_directory(model, output_directory, data, vote, adapters_only):
        print(line)
