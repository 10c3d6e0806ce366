"""`fclkit client`, `server` and `predict`. They import torch only once the arguments are good."""

import glob
from pathlib import Path
from typing import Annotated

import typer

from fclkit._utils import rules
from fclkit.data.names import check_dataset
from fclkit.errors import FclkitError

Data = Annotated[
    str, typer.Argument(metavar="DATA", help="A table, a .npz file or a folder of images.")
]
Label = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The label column, if it is not 'label'.")
]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]


def client(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="UPLOAD", help="The file to write.")],
    label: Label = None,
    backbone: Annotated[
        str, typer.Option(metavar="NAME", help="For images: resnet18, another model, or pixels.")
    ] = "auto",
    device: Device = "auto",
    site: Annotated[str | None, typer.Option(metavar="NAME", help="This site's name.")] = None,
    batch: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A name for these rows. A model takes each name once."),
    ] = None,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="afcl, afcl-plus or afcl-plus-light.")
    ] = "afcl",
    grid: Annotated[
        str | None,
        typer.Option(metavar="NUMBER", help="A bound on the features' size, for exact sums."),
    ] = None,
) -> None:
    """Sum every row of DATA into one site's upload."""
    data, site, batch = check_dataset(data), _name("--site", site), _name("--batch", batch)
    if batch and not site:
        raise FclkitError("--batch names one site's rows, so give --site too.")
    method, limit = rules.SUMMED.check("--method", method), rules.GRID.check("--grid", grid)

    from fclkit.sites.client import write_upload

    write_upload(data, out.expanduser(), label, backbone, device, site, batch, method, limit)


def server(
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model to create or add to.")],
    uploads: Annotated[
        list[str] | None,
        typer.Argument(metavar="UPLOAD...", help="Files, patterns, or folders of uploads."),
    ] = None,
    gamma: Annotated[
        str | None,
        typer.Option(metavar="NUMBER", help="The ridge penalty, or auto. At first it is 1."),
    ] = None,
    remove: Annotated[
        bool, typer.Option("--remove", help="Take all these uploads out of the model.")
    ] = False,
) -> None:
    """Add uploads to a model, or remove them: all of them or, if one is refused, none."""
    penalty = None if gamma is None else rules.GAMMA.check("--gamma", gamma)
    paths, out = [path for given in uploads or [] for path in _expand(given)], out.expanduser()
    if not paths and (remove or penalty is None or not out.exists()):
        raise FclkitError("Name at least one upload. `fclkit client` makes them.")

    from fclkit.sites.server import update_model

    update_model(out, paths, penalty, remove)


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="From the server or AFCL.save.")],
    data: Data,
    label: Label = None,
    backbone: Annotated[
        str | None, typer.Option(metavar="NAME", help="For images; by default the model's.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Write a prediction for each row of DATA, as CSV on standard output."""
    data = check_dataset(data)

    from fclkit.sites.prediction import print_predictions

    print_predictions(model.expanduser(), data, label, backbone, device)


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
