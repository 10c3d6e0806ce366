"""Drawing a test part that shares no row with the training part."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import scipy  # which imports its parts when they are first used

from fclkit.data.images import Item, digest

# A coarse table has few different rows, few values in a column, and many rows of each kind.
COARSE_ROWS, COARSE_VALUES, COARSE_REPEATS = 50, 10, 5
PRIME = 2**55 - 55


def drawn(
    strata: np.ndarray,
    share: float,
    seed: int,
    x: np.ndarray,
    groups: np.ndarray | None,
    images: Iterable[Item] | None,
) -> tuple[np.ndarray, str]:
    """A mask of held-out rows that parts neither equal rows nor a group, and what to say of it."""
    equal = _equal_rows(x)
    given = [] if groups is None else [_codes(groups.tolist())]
    said = " Each group's rows are on one side." if given else ""
    # A backbone may round a copy differently in another batch.
    copies = [equal] if images is None else [equal, _codes(map(digest, images))]
    if all(codes.max(initial=-1) + 1 == len(x) for codes in copies):
        return held_out(strata, share, seed, *given), said
    if not _is_coarse(x, equal):
        held = held_out(strata, share, seed, _joined([*copies, *given]))
        if held.any():
            return held, f"{said} Equal rows are on one side."
    return held_out(strata, share, seed, *given), (
        f"{said} There are only {equal.max() + 1:,} different rows, so equal ones are on both "
        "sides: a score holds for further rows like these, and not for new combinations of values."
    )


def held_out(
    labels: np.ndarray, share: float, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """A seeded mask of `share` of each class: at least one row, but never a class's last.

    `groups` numbers the rows' groups from 0. Whole ones are then held out, to about that share.
    """
    generator = np.random.default_rng(seed)
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    sizes = [min(max(round(share * count), 1), count - 1) for count in counts.tolist()]
    mask = np.zeros(len(labels), dtype=bool)
    classes = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
    for rows, size in zip(classes, sizes, strict=False):
        mask[generator.permutation(rows)[:size]] = True
    # Saved scenarios index this draw, so it stands unless it parts a group.
    if groups is None or not np.isin(groups[mask], groups[~mask]).any():
        return mask
    order = generator.permutation(groups.max() + 1).tolist()
    return np.isin(groups, _chosen(groups, codes, sizes, order))


def _chosen(groups: np.ndarray, codes: np.ndarray, sizes: list[int], order: list[int]) -> list[int]:
    """Groups that bring each class nearer to its size, and then small ones for a class without."""
    members: list[list[tuple[int, int]]] = [[] for _ in order]
    for (group, code), count in Counter(zip(groups.tolist(), codes.tolist(), strict=True)).items():
        members[group].append((code, count))
    totals, held, chosen = np.bincount(codes).tolist(), [0] * len(sizes), set()

    def hold(group: int) -> None:
        if group not in chosen and all(held[c] + n < totals[c] for c, n in members[group]):
            chosen.add(group)
            for code, count in members[group]:
                held[code] += count

    for group in order:  # the change in the squared distance, by each class's own scale
        if sum(n * (n + 2 * (held[c] - sizes[c])) / totals[c] for c, n in members[group]) < 0:
            hold(group)
    for group in sorted(order, key=np.bincount(groups).tolist().__getitem__):
        if not all(held[code] for code, _ in members[group]):
            hold(group)
    return list(chosen)


def _equal_rows(x: np.ndarray) -> np.ndarray:
    """A code for each row, which it shares with those that equal it."""
    # Only rows that agree in a few columns need to be compared in full.
    probe = x[:, :: max(x.shape[1] // 8, 1)].astype(np.float64, order="C") + 0  # -0.0 + 0 is 0.0
    keys = (probe.view(np.uint64) % PRIME * np.arange(1, probe.shape[1] + 1, dtype=np.uint64)).sum(
        1
    )
    _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    if counts.max(initial=1) == 1:
        return np.arange(len(x))
    return _codes(digest(x[at] + 0) if n > 1 else at for at, n in enumerate(counts[codes].tolist()))


def _is_coarse(x: np.ndarray, equal: np.ndarray) -> bool:
    """Whether rows are equal because their columns have few values, and not by being copies."""
    count = equal.max() + 1
    if count > min(COARSE_ROWS, len(x) / COARSE_REPEATS):
        return False
    distinct = np.sort(x[np.unique(equal, return_index=True)[1]], axis=0)
    values = 1 + (distinct[1:] != distinct[:-1]).sum(axis=0).max()
    # A column that tells all rows apart by itself is a measurement.
    return bool(values <= COARSE_VALUES and (values < max(count, 3) or x.shape[1] == 1))


def _codes(keys: Iterable[Hashable]) -> np.ndarray:
    seen: dict[Hashable, int] = {}
    return np.fromiter((seen.setdefault(key, len(seen)) for key in keys), np.int64)


def _joined(groupings: Sequence[np.ndarray]) -> np.ndarray:
    """The smallest groups that part none of the given ones."""
    count = len(groupings[0])
    firsts = np.concatenate([np.unique(codes, return_index=True)[1][codes] for codes in groupings])
    links = np.ones(len(firsts)), (np.tile(np.arange(count), len(groupings)), firsts)
    graph = scipy.sparse.coo_array(links, shape=(count, count))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
