"""From labels to index arrays.

A split uses each row exactly once. Every function draws from a generator of its own, and never
draws again because it dislikes the outcome.
"""

from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field
from scipy.special import softmax

from fclkit._utils.arrays import plain_array
from fclkit._utils.checks import Clients, Count, Positive, Seed, Share, Tasks, check
from fclkit.errors import FclkitError

__all__ = [
    "dirichlet",
    "few_classes",
    "iid",
    "long_tail",
    "noisy_labels",
    "per_class_dirichlet",
    "si_blurry",
]

Imbalance = Annotated[Positive, Field(ge=1)]


def si_blurry(
    labels: ArrayLike, tasks: int = 5, disjoint: float = 0.5, blurry: float = 0.1, seed: int = 0
) -> list[np.ndarray]:
    """Cut the rows into tasks of uneven size, whose classes overlap a little (AFCL, B.1).

    Each class has a home task. Unlike Si-Blurry's own sampler, this drops no class, makes every
    task home to one at least, and takes the share from each blurry class, as B.1 says, and not
    from all of them together.

    Parameters
    ----------
    labels : array-like of shape (rows,)
        Integers or strings.
    tasks : int, default=5
        At most as many as there are classes.
    disjoint : float, default=0.5
        The share of classes that stay in their home task whole.
    blurry : float, default=0.1
        The share of its rows that each other class sends to the other tasks, at random.
    seed : int, default=0
        The same seed gives the same split.

    Returns
    -------
    list of ndarray
        The sorted row numbers of each task.

    Examples
    --------
    >>> from fclkit import partition
    >>> partition.si_blurry(list("aabbcc"), tasks=2, disjoint=1)
    [array([0, 1]), array([2, 3, 4, 5])]
    """
    return si_blurry_homes(labels, tasks, disjoint, blurry, seed)[0]


def si_blurry_homes(
    labels: ArrayLike, tasks: int, disjoint: float, blurry: float, seed: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """`si_blurry`, and the home task of each class in sorted order."""
    tasks = check("tasks", tasks, Tasks)
    disjoint, blurry = check("disjoint", disjoint, Share), check("blurry", blurry, Share)
    generator = seeded(seed)
    by_class = shuffled_classes(labels, generator)
    if tasks > len(by_class):
        raise FclkitError(
            f"{tasks} tasks need as many classes, but the data has {len(by_class)}. "
            f"Use tasks={len(by_class)} or fewer."
        )

    groups = np.split(generator.permutation(len(by_class)), [round(disjoint * len(by_class))])
    homes = np.empty(len(by_class), dtype=int)
    for group in groups:
        cuts = np.sort(generator.integers(0, len(group) + 1, tasks - 1))
        homes[group] = np.searchsorted(cuts, np.arange(len(group)), side="right")
    for bare in np.setdiff1d(np.arange(tasks), homes):
        homes[generator.choice(np.flatnonzero(homes == np.bincount(homes).argmax()))] = bare

    owners = [np.full(len(rows), home) for rows, home in zip(by_class, homes, strict=True)]
    for label in groups[1] if tasks > 1 else ():
        size = len(by_class[label])
        moved = min(round(blurry * size), size - 1)  # one row stays, so no task is empty
        owners[label][:moved] = (homes[label] + generator.integers(1, tasks, moved)) % tasks
    return _group(by_class, owners, tasks), homes


def dirichlet(
    labels: ArrayLike, clients: int = 5, alpha: float = 0.1, seed: int = 0
) -> list[np.ndarray]:
    """Clients of equal size, each with a Dirichlet(alpha) mix of classes (AFCL, B.1).

    When a class runs out, those who asked for it share it, and fill up from their mix over the
    classes that are left. Sizes differ by one row at most.

    Parameters
    ----------
    labels : array-like of shape (rows,)
        Integers or strings.
    clients : int, default=5
        How many there are.
    alpha : float, default=0.1
        The Dirichlet's concentration. A small one gives each client few classes.
    seed : int, default=0
        The same seed gives the same split.

    Returns
    -------
    list of ndarray
        The sorted row numbers of each client.

    Examples
    --------
    >>> from fclkit import partition
    >>> [len(rows) for rows in partition.dirichlet([0, 1, 2] * 20, clients=4)]
    [15, 15, 15, 15]
    """
    clients, alpha = check("clients", clients, Clients), check("alpha", alpha, Positive)
    generator = seeded(seed)
    by_class = shuffled_classes(labels, generator)
    left = np.array([len(rows) for rows in by_class], dtype=int)
    need = generator.permutation(apportion(np.full(clients, 1 / clients), left.sum()))
    taste = log_dirichlet(alpha, (clients, len(by_class)), generator)
    counts = np.zeros(taste.shape, dtype=int)
    while need.any():  # a pass fills every client or empties a class
        hungry, stocked = np.flatnonzero(need), np.flatnonzero(left)
        block = np.ix_(hungry, stocked)
        asked = generator.multinomial(need[hungry], softmax(taste[block], axis=1))
        for short in np.flatnonzero(asked.sum(axis=0) > left[stocked]):
            supply = left[stocked[short]]
            asked[:, short] = generator.multivariate_hypergeometric(asked[:, short], supply)
        counts[block] += asked
        need[hungry] -= asked.sum(axis=1)
        left[stocked] -= asked.sum(axis=0)
    return _group(by_class, [np.repeat(np.arange(clients), n) for n in counts.T], clients)


def per_class_dirichlet(
    labels: ArrayLike, clients: int = 5, alpha: float = 0.1, seed: int = 0
) -> list[np.ndarray]:
    """Each class is shared out by Dirichlet(alpha), so sizes differ and a client may get none.

    Parameters
    ----------
    labels : array-like of shape (rows,)
        Integers or strings.
    clients : int, default=5
        How many there are.
    alpha : float, default=0.1
        The Dirichlet's concentration. A small one gives each client few classes.
    seed : int, default=0
        The same seed gives the same split.

    Returns
    -------
    list of ndarray
        The sorted row numbers of each client.

    Examples
    --------
    >>> from fclkit import partition
    >>> [len(rows) for rows in partition.per_class_dirichlet([0, 1, 2] * 20, clients=4)]
    [1, 40, 2, 17]
    """
    clients, alpha = check("clients", clients, Clients), check("alpha", alpha, Positive)
    generator = seeded(seed)
    by_class = shuffled_classes(labels, generator)
    counts = [dirichlet_counts(len(rows), clients, alpha, generator) for rows in by_class]
    return _group(by_class, [np.repeat(np.arange(clients), n) for n in counts], clients)


def iid(labels: ArrayLike, clients: int = 5, seed: int = 0) -> list[np.ndarray]:
    """Clients of equal size, drawn without regard to class.

    Parameters
    ----------
    labels : array-like of shape (rows,)
        Integers or strings.
    clients : int, default=5
        How many there are.
    seed : int, default=0
        The same seed gives the same split.

    Returns
    -------
    list of ndarray
        The sorted row numbers of each client.

    Examples
    --------
    >>> from fclkit import partition
    >>> [len(rows) for rows in partition.iid([0, 1] * 5, clients=3)]
    [4, 3, 3]
    """
    clients = check("clients", clients, Clients)
    rows = seeded(seed).permutation(len(_checked(labels)))
    return [np.sort(part) for part in np.array_split(rows, clients)]


def few_classes(
    labels: ArrayLike, clients: int = 10, classes_per_client: int = 2, seed: int = 0
) -> list[np.ndarray]:
    """Each client gets a fixed number of classes, and those who have a class share it equally.

    Every class goes to equally many clients, give or take one.

    Parameters
    ----------
    labels : array-like of shape (rows,)
        Integers or strings.
    clients : int, default=10
        How many there are. Together they must have room for every class.
    classes_per_client : int, default=2
        A client has fewer only if there are no more classes, or too few rows of one to go round.
    seed : int, default=0
        The same seed gives the same split.

    Returns
    -------
    list of ndarray
        The sorted row numbers of each client.

    Examples
    --------
    >>> from fclkit import partition
    >>> labels = np.arange(60) % 3
    >>> [len(set(labels[rows])) for rows in partition.few_classes(labels, clients=4)]
    [2, 2, 2, 2]
    """
    clients = check("clients", clients, Clients)
    each = check("classes_per_client", classes_per_client, Count)
    generator = seeded(seed)
    by_class = shuffled_classes(labels, generator)
    if clients * each < len(by_class):
        raise FclkitError(
            f"{clients} clients with classes_per_client={each} cannot hold {len(by_class)} classes "
            f"at once. Use classes_per_client={-(-len(by_class) // clients)}, or more clients."
        )
    holders: list[list[int]] = [[] for _ in by_class]
    counts = np.zeros(len(by_class))
    for client in generator.permutation(clients):
        rarest = np.argsort(counts + generator.random(len(counts)))[:each]  # ties fall at random
        counts[rarest] += 1
        for label in rarest:
            holders[label].append(client)
    owners = [np.resize(own, len(rows)) for own, rows in zip(holders, by_class, strict=True)]
    return _group(by_class, owners, clients)


def long_tail(labels: ArrayLike, imbalance: float = 10, seed: int = 0) -> np.ndarray:
    """The rows that are left when the classes, in a random order, shrink by a constant factor.

    Parameters
    ----------
    labels : array-like of shape (rows,)
        Integers or strings.
    imbalance : float, default=10
        The ratio of the largest class to the smallest, up to rounding. Each keeps a row at least.
    seed : int, default=0
        Draws the order of the classes, and the rows.

    Returns
    -------
    ndarray
        The sorted numbers of the rows to keep: as many as the ratio allows.

    Examples
    --------
    >>> from fclkit import partition
    >>> labels = np.arange(300) % 3
    >>> sorted(np.bincount(labels[partition.long_tail(labels, imbalance=25)]).tolist())
    [4, 20, 100]
    """
    imbalance = check("imbalance", imbalance, Imbalance)
    generator = seeded(seed)
    by_class = shuffled_classes(labels, generator)
    counts = np.array([len(rows) for rows in by_class])
    if imbalance > (most := counts.max(initial=0)):
        raise FclkitError(
            f"imbalance={imbalance:g} leaves the smallest class less than one row, as the largest "
            f"has {most:,}. Use imbalance={most} or less."
        )
    shares = generator.permutation(np.geomspace(1, 1 / imbalance, len(counts)))
    sizes = np.rint(shares * (counts / shares).min()).astype(int).clip(min=1)
    return np.sort(np.concatenate([rows[:n] for rows, n in zip(by_class, sizes, strict=True)]))


def noisy_labels(labels: ArrayLike, label_noise: float = 0.2, seed: int = 0) -> np.ndarray:
    """A copy of the labels, in which some are redrawn from the other classes with equal chances.

    Parameters
    ----------
    labels : array-like of shape (rows,)
        Integers or strings.
    label_noise : float, default=0.2
        The share of the labels that become wrong.
    seed : int, default=0
        Draws the rows, and their new labels.

    Returns
    -------
    ndarray of shape (rows,)

    Examples
    --------
    >>> from fclkit import partition
    >>> labels = np.arange(100) % 3
    >>> int((partition.noisy_labels(labels, 0.2) != labels).sum())
    20
    """
    classes, codes = np.unique(_checked(labels), return_inverse=True)
    wrong = round(check("label_noise", label_noise, Share) * len(codes))
    if wrong and len(classes) < 2:
        raise FclkitError(
            f"label_noise needs a second class to draw from, but these rows are all of class "
            f"{classes[0]}. Use fewer tasks, so that each has two classes."
        )
    generator = seeded(seed)
    rows = generator.permutation(len(codes))[:wrong]
    codes[rows] = (codes[rows] + generator.integers(1, len(classes), wrong)) % len(classes)
    return classes[codes]


def seeded(seed: int) -> np.random.Generator:
    return np.random.default_rng(check("seed", seed, Seed))


def shuffled_classes(labels: ArrayLike, generator: np.random.Generator) -> list[np.ndarray]:
    """The rows of each class in random order, with the classes sorted."""
    _, codes, counts = np.unique(_checked(labels), return_inverse=True, return_counts=True)
    # Shuffling class by class makes the draws the same however the rows are sorted.
    by_class = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts))[:-1]
    return [generator.permutation(rows) for rows in by_class]


def log_dirichlet(
    alpha: float, shape: tuple[int, ...], generator: np.random.Generator
) -> np.ndarray:
    """Logits whose softmax, over any subset, is Dirichlet(alpha).

    Gamma(α) is Gamma(α + 1) · U^(1/α). Its logarithm stays finite where it would underflow.
    """
    boosted = np.log(generator.gamma(alpha + 1, size=shape))
    return boosted - generator.exponential(size=shape) / max(alpha, 1e-100)


def dirichlet_counts(
    total: int, parts: int, alpha: float, generator: np.random.Generator
) -> np.ndarray:
    return apportion(softmax(log_dirichlet(alpha, (parts,), generator)), total)


def apportion(shares: np.ndarray, total: int) -> np.ndarray:
    """Whole numbers that add up to `total`, by largest remainder."""
    counts = np.floor(shares * total).astype(int)
    counts[np.argsort(counts - shares * total, kind="stable")[: total - counts.sum()]] += 1
    return counts


def _checked(labels: ArrayLike) -> np.ndarray:
    labels = plain_array(labels, "labels")
    if labels.ndim != 1:
        raise FclkitError(f"labels has shape {labels.shape}. Give one label a row, not one-hot.")
    try:
        distinct = np.unique(labels)
        sound = (distinct == distinct).all()
    except TypeError:  # None and pandas' NA cannot be sorted
        sound = False
    if not sound:
        raise FclkitError(
            "labels holds NaN or None, or mixes numbers and text. Give every row a label of one "
            "type, or leave it out."
        )
    return labels


def _group(by_class: list[np.ndarray], owners: list[np.ndarray], parts: int) -> list[np.ndarray]:
    owner_of_row = np.empty(sum(map(len, by_class)), dtype=int)
    for rows, owner in zip(by_class, owners, strict=True):
        owner_of_row[rows] = owner
    ends = np.cumsum(np.bincount(owner_of_row, minlength=parts))
    return np.split(np.argsort(owner_of_row, kind="stable"), ends[:-1])
