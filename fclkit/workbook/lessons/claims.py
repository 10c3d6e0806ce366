"""How 12_claims shows its verdicts."""

from collections import Counter

import numpy as np

from fclkit import workbook
from fclkit.fedae.published import FEDAE_TABLES
from fclkit.workbook.claims import Evidence, afcl
from fclkit.workbook.claims.ledger import UNTESTABLE, VERDICTS, Claim, Ledger
from fclkit.workbook.lessons import figures


def _verdict(claim: Claim) -> str:
    return claim.verdict + "†" * bool(claim.lacking)


def overview(ledger: Ledger) -> None:
    lines = ["| evidence | claim | verdict |", "|:--|:--|:--|"]
    for key, claim in ledger.items():
        if not key.startswith("M"):
            verdict = _verdict(claim).replace(UNTESTABLE, "not testable").replace(" ", "&nbsp;")
            ours = f"<br>{claim.condition}" * (claim.verdict == UNTESTABLE)
            lines.append(f"| [{key}](#{key}) | {claim.says} | **{verdict}**{ours} |")
    workbook.say("\n".join(lines))


def show(ledger: Ledger, first: str, last: str) -> None:
    """The claims from one key to another, each under its own heading."""
    keys, parts = list(ledger), []
    for key in keys[keys.index(first) : keys.index(last) + 1]:
        claim = ledger[key]
        lacking = f" It is provisional, as only {claim.lacking} measurements are there."
        facts = {
            "Verdict": f"**{claim.verdict}.** {claim.condition}{lacking * bool(claim.lacking)}",
            "Our test": claim.evidence,
            "What it gave": claim.figure.strip("–"),
            "Where our set-up differs": claim.differs,
        }
        lines = "\n".join(f"- *{name}:* {words}" for name, words in facts.items() if words)
        parts.append(f"### {key}\n\n**{claim.says}** ({claim.where})\n\n{lines}")
    workbook.say("\n\n".join(parts))


def tally(ledger: Ledger, letter: str) -> str:
    counts = Counter(claim.verdict for key, claim in ledger.items() if key.startswith(letter))
    each = "; ".join(f"{verdict}, {counts[verdict]}" for verdict in VERDICTS if counts[verdict])
    return f"{counts.total()} verdicts ({each})"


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
        curves = [[seed[f"{space}.{table}"] for table in FEDAE_TABLES] for seed in seeds]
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
