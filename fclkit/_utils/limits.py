"""The stated limits. Input past one is refused at once."""

from fclkit.errors import FclkitError

MAX_CLIENTS = 100_000
MAX_TASKS = 1_000
MAX_WIDTH = 16_384
MAX_CLASSES = 20_000
MAX_CLASS_BYTES = 4 * 2**30  # of afcl-plus's matrices for the classes
MAX_LABEL = 1_000  # characters; NumPy pads every label to the longest


def check_size(width: int, classes: int = 1) -> None:
    """Refuse a problem past the stated limits, with the memory that it would need."""
    needed = f"{8 * width * (3 * width + 2 * classes) / 2**30:,.1f} GiB"
    if width > MAX_WIDTH:
        raise FclkitError(
            f"{width:,} features are past the limit of {MAX_WIDTH:,}: the solver would need "
            f"{needed}. Use a backbone, or reduce the features first."
        )
    if classes > MAX_CLASSES:
        raise FclkitError(
            f"{classes:,} classes are past the limit of {MAX_CLASSES:,}: the solver would need "
            f"{needed}. Check that the labels are classes, and not identifiers or measurements."
        )
