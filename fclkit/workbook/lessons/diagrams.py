"""Drawings of ideas. They hold no data."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch, Rectangle

WIDTH = 8.6  # inches, which are also the drawings' units
TINT, EDGE = "#EEF3F8", "#51606F"
CENTRED: dict[str, Any] = {"ha": "center", "va": "center", "linespacing": 1.5}


def _canvas(height: float) -> Axes:
    ax = plt.figure(figsize=(WIDTH, height), layout="none").add_axes((0, 0, 1, 1))
    ax.set(xlim=(0, WIDTH), ylim=(0, height))
    ax.axis("off")
    return ax


def _box(ax: Axes, left: float, bottom: float, width: float, height: float, fill: str) -> None:
    style = "round,pad=0,rounding_size=0.06"
    ax.add_patch(FancyBboxPatch((left, bottom), width, height, style, fc=fill, ec=EDGE, lw=0.8))


def _arrow(ax: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    ax.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": EDGE})


def flow(*parts: str, many: bool = True, back: str = "") -> None:
    """Boxes and the arrows between them, in turn. A box's first line is its heading.

    With `many`, the first box is a pile. `back` names an arrow from the second box to the first.
    """
    boxes, arrows = parts[::2], parts[1::2]
    gaps = [1.45 if words else 0.45 for words in arrows]
    width = (WIDTH - 0.3 - sum(gaps)) / len(boxes)
    height = 0.55 + 0.25 * max(box.count("\n") for box in boxes)
    ax, left, middle = _canvas(height + 0.35), 0.2, 0.1 + height / 2
    for shift in (0.14, 0.07) if many else ():
        _box(ax, left - shift, 0.1 + shift, width, height, "white")
    for at, box in enumerate(boxes):
        heading, _, body = box.partition("\n")
        _box(ax, left, 0.1, width, height, TINT)
        ax.text(left + width / 2, height - 0.1, heading, weight="bold", **CENTRED)
        ax.text(left + width / 2, middle - 0.15, body, **CENTRED)
        if at < len(arrows):
            start, left = left + width, left + width + gaps[at]
            lift = 0.08 if back and not at else 0
            _arrow(ax, (start, middle + lift), (left, middle + lift))
            ax.text((start + left) / 2, middle + lift + 0.06, arrows[at], ha="center", va="bottom")
            if lift:
                _arrow(ax, (left, middle - lift), (start, middle - lift))
                ax.text((start + left) / 2, middle - lift - 0.08, back, ha="center", va="top")
    plt.show()


def tasks_and_clients(holdings: Sequence[Sequence[str]]) -> None:
    """A box for each client in each task. `holdings[client][task]` says what is in it."""
    ax = _canvas(top := 0.55 * len(holdings) + 0.75)
    step = (WIDTH - 2) / len(holdings[0])
    for task in range(len(holdings[0])):
        ax.text(1.2 + step * (task + 0.5), top - 0.2, f"task {task + 1}", weight="bold", **CENTRED)
    for client, row in enumerate(holdings):
        bottom = top - 0.85 - 0.55 * client
        ax.text(0.65, bottom + 0.22, f"client {client + 1}", weight="bold", **CENTRED)
        for task, words in enumerate(row):
            _box(ax, 1.3 + step * task, bottom, step - 0.2, 0.44, TINT)
            ax.text(1.2 + step * (task + 0.5), bottom + 0.22, words, **CENTRED)
    _arrow(ax, (1.3, 0.22), (WIDTH - 0.9, 0.22))
    ax.text(WIDTH - 0.85, 0.22, "time", va="center")
    plt.show()


def matrices(*parts: str | tuple[str, float, float]) -> None:
    """A formula in which each matrix, given as its name, height and width, is drawn to scale."""
    sizes = [0.05 + 0.075 * len(part) + 0.3 if isinstance(part, str) else part[2] for part in parts]
    ax, left = _canvas(1.6), (WIDTH - sum(sizes) - 0.12 * len(parts)) / 2
    for part, size in zip(parts, sizes, strict=True):
        if not isinstance(part, str):
            ax.add_patch(Rectangle((left, 0.8 - part[1] / 2), size, part[1], fc=TINT, ec=EDGE))
        words = part if isinstance(part, str) else part[0]
        ax.text(left + size / 2, 0.8, words, size="large", **CENTRED)
        left += size + 0.12
    plt.show()
