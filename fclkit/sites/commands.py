"""`fclkit client`, `server` and `predict`. Their imports wait, so that --help is quick."""

import glob
import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from fclkit.errors import FclkitError


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


Text = str | None
Data = Annotated[
    str, typer.Argument(metavar="DATA", help="A table, a .npz file or a folder of images.")
]
SameOrder = Annotated[
    bool, typer.Option("--same-order", help="Columns without names are in the model's order.")
]
# The fields of data.options.Options.
Label = Annotated[Text, _option("COLUMN", "The label column, if it is not 'label'.")]
Categories = Annotated[Text, _option("A,B", "Text columns, to be one-hot encoded.")]
Missing = Annotated[Text, _option("RULE", "For empty cells: refuse, or indicate.")]
Ignore = Annotated[Text, _option("A,B", "Columns that are no features.")]
Keep = Annotated[Text, _option("A,B", "Features that look like row numbers.")]
Role = Annotated[Text, _option("COLUMN", "The column with this role, which is no feature.")]
Encoding = Annotated[Text, _option("NAME", "A text file's encoding, such as cp1251.")]
Backbone = Annotated[Text, _option("NAME", "For images: resnet18, another model, or pixels.")]
Preprocessing = Annotated[Text, _option("NAME", "antialiased, stretch, checkpoint, or JSON.")]
Size = Annotated[Text, _option("PIXELS", "The side to which images are resized.")]
Precision = Annotated[Text, _option("TYPE", "Of the backbone: float32 or bfloat16.")]
Bits = Annotated[Text, _option("NUMBER", "How many bits of 16-bit images the camera used.")]
Device = Annotated[Text, _option("NAME", "auto, cpu, cuda, cuda:N or mps.")]


def client(
    context: typer.Context,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="UPLOAD", help="The file to write.")],
    site: Annotated[Text, _option("NAME", "This site's name.")] = None,
    batch: Annotated[Text, _option("NAME", "A name for these rows, taken once.")] = None,
    method: Annotated[
        str, _option("NAME", "afcl, afcl-compact, afcl-plus or afcl-plus-light.")
    ] = "afcl",
    grid: Annotated[Text, _option("NUMBER", "A bound on the features, for exact sums.")] = None,
    min_rows: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="No sum may single out fewer rows. By default at least 5."
        ),
    ] = None,
    withhold: Annotated[
        bool, typer.Option("--withhold", help="Leave out the rows that a sum would give away.")
    ] = False,
    only_new: Annotated[
        bool, typer.Option("--only-new", help="Leave out the rows of earlier uploads.")
    ] = False,
    all_new: Annotated[
        bool, typer.Option("--all-new", help="Rows that equal earlier ones are other samples.")
    ] = False,
    label: Label = None,
    categories: Categories = None,
    missing: Missing = None,
    ignore: Ignore = None,
    keep: Keep = None,
    client: Role = None,
    task: Role = None,
    group: Role = None,
    encoding: Encoding = None,
    backbone: Backbone = None,
    preprocessing: Preprocessing = None,
    size: Size = None,
    precision: Precision = None,
    bits: Bits = None,
    device: Device = None,
) -> None:
    """Sum the training rows of DATA into one site's upload."""
    names = {"site": _name("--site", site), "batch": _name("--batch", batch)}
    if batch and not site:
        raise FclkitError("--batch names one site's rows, so give --site too.")
    if only_new and all_new:
        raise FclkitError("--only-new and --all-new contradict each other. Give one.")

    from fclkit.closed_form.recipe import named
    from fclkit.data.options import Options
    from fclkit.sites.client import Safeguards, write_upload

    options, recipe = Options.checked(**_reading(context)), named(method, None, grid)
    guards = Safeguards(min_rows, withhold, only_new, all_new)
    write_upload(data, out.expanduser(), options, recipe, guards, **names)


def server(
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model to create or add to.")],
    uploads: Annotated[
        list[str] | None,
        typer.Argument(metavar="UPLOAD...", help="Files, patterns, or folders of uploads."),
    ] = None,
    gamma: Annotated[Text, _option("NUMBER", "The ridge penalty, or auto; at first 1.")] = None,
    standardise: Annotated[
        bool | None,
        typer.Option(help="Free the columns of their units; at first, if they are a table's."),
    ] = None,
    balanced: Annotated[
        bool | None, typer.Option(help="Let every class count the same, whatever its size.")
    ] = None,
    remove: Annotated[
        bool, typer.Option("--remove", help="Take all these uploads out of the model.")
    ] = False,
    same_order: SameOrder = False,
) -> None:
    """Add uploads to a model, or remove them: all of them or, if one is refused, none."""
    from fclkit._utils.checks import Gamma, check

    penalty = check("--gamma", gamma, Gamma | None)
    given = {"gamma": penalty, "standardise": standardise, "balanced": balanced}
    settings = {name: value for name, value in given.items() if value is not None}
    paths, out = [path for given in uploads or [] for path in _expand(given)], out.expanduser()
    if not paths and (remove or not settings or not out.exists()):
        raise FclkitError("Name at least one upload. `fclkit client` makes them.")

    from fclkit.sites.server import update_model

    update_model(out, paths, remove, same_order, **settings)


def predict(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="From the server or AFCL.save.")],
    data: Data,
    same_order: SameOrder = False,
    label: Label = None,
    categories: Categories = None,
    missing: Missing = None,
    ignore: Ignore = None,
    keep: Keep = None,
    encoding: Encoding = None,
    backbone: Backbone = None,
    preprocessing: Preprocessing = None,
    size: Size = None,
    precision: Precision = None,
    bits: Bits = None,
    device: Device = None,
) -> None:
    """Write a prediction for each row of DATA, as CSV on standard output.

    DATA is read as the sites read theirs, unless an option says otherwise.
    """
    from fclkit.sites.prediction import print_predictions

    print_predictions(model.expanduser(), data, same_order, **_reading(context))


def _reading(context: typer.Context) -> dict[str, Any]:
    """The options of reading that were given."""
    from fclkit.data.options import Options

    given = {name: context.params.get(name) for name in Options.model_fields}
    with suppress(ValueError):  # then it is a name
        given["preprocessing"] = json.loads(given["preprocessing"] or "")
    return {name: value for name, value in given.items() if value is not None}


def _name(option: str, value: str | None) -> str | None:
    if value is None:
        return None
    if not 0 < len(value.strip()) <= 200:
        raise FclkitError(f"{option} must be a name of 1 to 200 characters.")
    return value.strip()


def _expand(given: str) -> list[Path]:
    """The files that an argument stands for. Not every shell expands a pattern."""
    path = Path(given).expanduser()
    if not given or path.is_file():
        pattern = glob.escape(str(path) if given else "")
    elif path.is_dir():
        pattern = str(Path(glob.escape(str(path)), "*.safetensors"))
    else:
        pattern = str(path)
    found = sorted(glob.glob(pattern))  # noqa: PTH207 (Path.glob would match hidden files too)
    if not found:
        raise FclkitError(f"Found no upload at {given!r}. Check the path. No model was changed.")
    return [Path(name) for name in found]
