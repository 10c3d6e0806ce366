"""AFCL's lemmas and theorems, each tested once on the digits at γ = 1, and the misprints."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.linalg import inv, norm
from sklearn.linear_model import Ridge

import fclkit
from fclkit.afcl import recursion
from fclkit.workbook.claims.verdicts import CONDITION, Verdicts, below

Rows = np.ndarray
ROUNDING = 1e-8

digits = fclkit.load("digits")
F, y = digits.train_x.astype(float), digits.train_y
Y, I, everything = np.eye(10)[y], np.eye(F.shape[1]), np.arange(len(F))


def distance(A: Any, B: Any) -> float:
    return float(norm(A - B) / norm(B))


def ridge(rows: Rows, gamma: float = 1) -> np.ndarray:
    return Ridge(alpha=gamma, fit_intercept=False).fit(F[rows], Y[rows]).coef_.T


def servers(clients: list[Rows]) -> list[recursion.Knowledge]:
    """The server after each client, by Eqs. 29-32."""
    server, found = None, []
    for rows in clients:
        known: Sequence[Any] = server.labels if server else []
        upload = recursion.train_client(torch.from_numpy(F[rows]), y[rows], known, 1.0)
        found.append(server := recursion.aggregate(server, upload))
    return found


def model_error(server: recursion.Knowledge, rows: Rows) -> float:
    """Eq. 48 against ridge regression on the pooled rows."""
    return distance(recursion.read_out(server, 1.0).numpy(), ridge(rows)[:, server.labels])


def split(**options: Any) -> list[Rows]:
    scenario = fclkit.Scenario.si_blurry(digits, **options)
    return [rows for task in scenario.train for rows in task]


def agreement(errors: list[float]) -> str:
    worst = max(errors)
    return "agree to 1e-8" if worst < ROUNDING else f"differ by up to {worst:.0e}"


def first_lemmas(verdicts: Verdicts) -> None:
    errors = [distance(inv(F.T @ F + I) @ F.T @ Y, ridge(everything))]
    rank = np.linalg.matrix_rank(F)
    verdicts.claim(
        "A1",
        "A.1, Lemma 1",
        "Eq. 15 solves the ridge problem of Eq. 14.",
        "Eq. 15 against scikit-learn, on digits.",
        f"They {agreement(errors)}. At γ = 0 the matrix to invert has rank {rank} of {len(I)}.",
        errors,
        below(ROUNDING),
        condition="γ > 0, or independent features." * bool(rank < len(I)),
    )

    D, U, E, V = F[16:].T @ F[16:] + I, F[:16].T, np.diag(np.arange(1.0, 17)), F[16:32]
    S = inv(E) + V @ inv(D) @ U
    errors = [distance(inv(D) - inv(D) @ U @ inv(S) @ V @ inv(D), inv(D + U @ E @ V))]
    d = u = v = 1
    e = -1
    verdicts.claim(
        "A2",
        "A.2, Lemma 2",
        "Woodbury's identity holds whenever D and E are invertible.",
        "Both sides of Eq. 20, on digits; then with D = U = V = 1 and E = −1.",
        f"They {agreement(errors)}. In the second case D + UEV is {d + u * e * v}.",
        errors,
        below(ROUNDING),
        condition="E⁻¹ + VD⁻¹U is invertible too, as it always is in AFCL."
        * (1 / e + v / d * u == 0),
    )

    errors = [distance((D + U @ E @ V) @ inv(D) @ U, U @ E @ S)]
    verdicts.claim(
        "M1",
        "AFCL, Eq. 23",
        "The identity, with A⁻¹ on its left side. The lemma has no A.",
        "Both sides, with D⁻¹.",
        f"They {agreement(errors)}.",
        errors,
        below(ROUNDING),
        condition="Read D⁻¹.",
    )


def the_recursion(verdicts: Verdicts) -> None:
    clients = split()
    so_far = list(accumulate(clients, lambda a, b: np.concatenate([a, b])))
    steps = list(zip(servers(clients), so_far, strict=True))
    lemma3 = [distance(s.G.numpy(), ridge(rows, s.k)[:, s.labels]) for s, rows in steps]
    verdicts.claim(
        "A3",
        "A.2, Lemma 3",
        "The recursion of Eqs. 29-30 gives the closed form of Eq. 31.",
        f"The two after each of {len(steps)} clients, on digits.",
        f"They {agreement(lemma3)}. In float32 they drift: see `03_lemma3`.",
        lemma3,
        below(ROUNDING),
    )

    theorem1 = [model_error(server, rows) for server, rows in steps]
    verdicts.claim(
        "A4",
        "A.2, Theorem 1",
        "Eq. 48 gives the model of centralized joint learning.",
        f"Eq. 48 against scikit-learn after each of {len(steps)} clients, on digits.",
        f"They {agreement(theorem1)}.",
        theorem1,
        below(ROUNDING),
    )

    splits = [clients[::-1], split(alpha=100, seed=1), split(tasks=10, blurry=0, seed=2)]
    errors = [model_error(servers(each)[-1], everything) for each in splits]
    verdicts.claim(
        "A5",
        "A.3, Theorem 2",
        "The final model depends neither on the split nor on the clients' order.",
        "A reversed order and two other splits of digits, against scikit-learn.",
        f"They {agreement(errors)}.",
        errors,
        below(ROUNDING),
    )

    few = everything[:200]
    errors = [model_error(servers(np.array_split(few, k))[-1], few) for k in (1, 25, 50, 200)]
    verdicts.claim(
        "A6",
        "A.3, last paragraph",
        "The final model does not depend on the number of clients, down to one sample each.",
        "200 digits among 1, 25, 50 and 200 clients, against scikit-learn.",
        f"They {agreement(errors)}.",
        errors,
        below(ROUNDING),
    )

    verdicts.claim(
        "M2",
        "AFCL, Eq. 32",
        "G₁ is W̃₁. Eq. 29 has only Ŵ and W̌.",
        "W̌₁ against the right side.",
        f"They {agreement(lemma3[:1])}.",
        lemma3[:1],
        below(ROUNDING),
        condition="Read W̌₁.",
    )

    newest = F[clients[-1]]
    printed = distance(inv(len(clients) * newest.T @ newest + I) @ F.T @ Y, ridge(everything))
    mended = [distance(inv(sum(F[c].T @ F[c] for c in clients) + I) @ F.T @ Y, ridge(everything))]
    verdicts.claim(
        "M3",
        "AFCL, Eq. 50",
        "The fourth line as printed, with Fₖ in a sum over i.",
        "That line against the next, on digits.",
        f"As printed it is off by a relative {printed:,.0f}. With Fᵢ they {agreement(mended)}.",
        [printed],
        below(ROUNDING),
    )


def misprints(verdicts: Verdicts) -> None:
    for key, where, says, evidence, mend in [
        (
            "M4",
            "AFCL, proofs of both theorems",
            "The closed form of G comes from Lemma 2.",
            "By reading: that form is Eq. 31.",
            "Read Lemma 3.",
        ),
        (
            "M5",
            "AFCL, B.1",
            "Blurry samples are reassigned to other classes.",
            "By reading: in Si-Blurry's code they keep their labels.",
            "Read other tasks.",
        ),
        (
            "M6",
            "AFCL, above Eq. 55",
            "Retention is the ratio of the first accuracy to the current one.",
            "By reading: Eq. 55 divides the current by the first.",
            "Follow the equation.",
        ),
        (
            "M7",
            "FedAE, A.2",
            "Each client has at least 20% of each class.",
            "By reading: the next paragraph closes private classes to the others.",
            "Read each of its own classes.",
        ),
    ]:
        verdicts.enter(key, where, says, evidence, "–", "", CONDITION, mend)

    for key, name, total in [("M8", "MNIST", 70_000), ("M9", "CIFAR-10", 60_000)]:
        implied = 10 * (50_000 + 10_000)
        verdicts.claim(
            key,
            "FedAE, A.1",
            f"Each class of {name} has 50,000 training and 10,000 test samples.",
            "Ten such classes, against the total in the sentence before.",
            f"{implied:,} images, not {total:,}. The counts seem meant for all classes together.",
            [abs(implied - total)],
            below(1),
        )
