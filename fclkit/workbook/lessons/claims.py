"""How 12_claims shows its verdicts."""

import numpy as np

from fclkit import workbook
from fclkit.fedae.published import FEDAE_TABLES
from fclkit.workbook.claims import Evidence, afcl
from fclkit.workbook.claims.verdicts import (
    CONDITION,
    FAILS,
    HOLDS,
    NOT_REPRODUCED,
    NOT_RUN,
    UNTESTABLE,
    Claim,
    Verdicts,
)
from fclkit.workbook.lessons import figures

SUMMARY = {
    HOLDS: "These hold",
    CONDITION: "These hold with a condition",
    FAILS: "These do not hold",
    NOT_REPRODUCED: "We did not reproduce these",
    UNTESTABLE: "These cannot be tested from the supplement",
    NOT_RUN: "These wait for runs",
}


def _mark(claim: Claim) -> str:
    return "†" if claim.lacking else ""


def overview(verdicts: Verdicts) -> None:
    lines = ["| evidence | claim | verdict |", "|:--|:--|:--|"]
    for key, claim in verdicts.items():
        verdict = f"**{claim.verdict}{_mark(claim)}**<br>{claim.condition}".removesuffix("<br>")
        lines.append(f"| [{key}](#{key}) | {claim.says} | {verdict} |")
    workbook.say("\n".join(lines))


def show(verdicts: Verdicts, first: str, last: str) -> None:
    """The claims from one key to another, each under its own heading."""
    keys, parts = list(verdicts), []
    for key in keys[keys.index(first) : keys.index(last) + 1]:
        claim = verdicts[key]
        verdict = f"**{claim.verdict}.** {claim.condition}"
        if claim.lacking:
            verdict += f" It is provisional, as only {claim.lacking} measurements are there."
        facts = {
            "Verdict": verdict,
            "Our test": claim.evidence,
            "What it gave": claim.figure.strip("–"),
            "Where our set-up differs": claim.differs,
        }
        lines = "\n".join(f"- *{name}:* {words}" for name, words in facts.items() if words)
        parts.append(f"### {key}\n\n**{claim.says}** ({claim.where})\n\n{lines}")
    workbook.say("\n\n".join(parts))


def summary(verdicts: Verdicts, letter: str, paper: str) -> str:
    """One paper's claims by verdict. Those that we could not confirm are spelt out."""
    lines = []
    for verdict, opening in SUMMARY.items():
        own = {k: c for k, c in verdicts.items() if k.startswith(letter) and c.verdict == verdict}
        if own and verdict in (FAILS, NOT_REPRODUCED):
            lines.append(f"- **{opening}:**")
            lines += [f"    - {k}{_mark(c)}: {c.says} {c.condition}" for k, c in own.items()]
        elif own:
            lines.append(f"- {opening}: {', '.join(k + _mark(c) for k, c in own.items())}.")
    return f"**{paper}'s claims.**\n\n" + "\n".join(lines)


def draw_afcl(evidence: Evidence) -> None:
    names = {"average": "mean over tasks, Eq. 54", "pooled": "whole test set"}
    with figures.panels() as (ax,):
        for (measure, name), look in zip(names.items(), figures.NEUTRAL, strict=False):
            runs = evidence.by_method(measure, afcl.MAIN)[afcl.AFCL]["cifar100"].reset_index()
            places = 2 * (runs["tasks"] == 10) + (runs["alpha"] == 0.2)
            ax.plot(places, runs[afcl.AFCL], label=name, **look | {"linestyle": "none"})
        ax.set_xticks(range(4), [f"{t} tasks\nα = {a}" for t in (5, 10) for a in (0.1, 0.2)])
        ax.set(title="AFCL on CIFAR-100, a dot for each seed", ylabel="accuracy (%)", xmargin=0.15)


def draw_fedae(evidence: Evidence) -> None:
    wanted = "cifar100", "fedae"
    seeds = [own for cell, own in evidence.found.items() if (cell.dataset, cell.method) == wanted]
    tables = {"the paper's": np.array([cells["fedae"] for cells in FEDAE_TABLES.values()])}
    for space in ("task_aware", "all_seen") if seeds else ():
        curves = [[seed.result[space][table] for table in FEDAE_TABLES] for seed in seeds]
        tables[f"ours, {space.replace('_', ' ')}"] = np.mean(curves, axis=0)
    with figures.panels(2) as (left, right):
        for (name, (five, six, seven)), look in zip(tables.items(), figures.NEUTRAL, strict=False):
            left.plot(range(1, 6), six - five, label=name, **look)
            right.plot(range(1, 6), seven, **look)
        left.axhline(0, color="lightgrey", linewidth=1)
        left.set(title="Global minus local (F3, F4)", ylabel="points")
        right.set(title="On the first task (F7, F8)", ylabel="accuracy (%)")
        for ax in (left, right):
            ax.set(xticks=range(1, 6), xlabel="after task")
