"""What FedAE's supplement claims: of its own tables, and as our runs would show it."""

import numpy as np
import pandas as pd

from fclkit.fedae import published
from fclkit.reporting.reduced import short_extractor
from fclkit.workbook.claims.afcl import BASELINES
from fclkit.workbook.claims.evidence import Evidence, each_method, mean_of_method, measures
from fclkit.workbook.claims.verdicts import UNTESTABLE, Verdicts, above, below, span
from fclkit.workbook.paper import grid

table5, table6, table7 = (pd.DataFrame(cells) for cells in published.FEDAE_TABLES.values())
CITED = list(grid.BASELINES)
CIFAR100 = "experiment == 'fedae' and dataset == 'cifar100' and part == 'features'"
OUR_FEDAE = (
    "Our features are a frozen ImageNet ResNet-18's, rescaled; the authors' code trains its own "
    "extractor. We score at the latent mean, and that code at a random latent."
)
ON_FEATURES = "Our baselines train a small network on frozen features. The label space is inferred."
REPLAY = "Our GLFC replays 2,000 stored samples a client."


def measured(evidence: Evidence) -> dict[str, pd.DataFrame]:
    spaces = "task_aware", "all_seen"
    names = [f"{name}_{space}" for name in ("fusion", "first", "last") for space in spaces]
    return {name: evidence.by_method(name, CIFAR100) for name in names}


def fusion(verdicts: Verdicts, evidence: Evidence) -> None:
    ours = measured(evidence)
    change = table6 - table5
    verdicts.claim(
        "F1",
        "C, Tables 5-6",
        "In its tables, every baseline's global model is worse than its local ones.",
        "The paper's Table 6 minus its Table 5, cell by cell.",
        f"{span(change[CITED], '+.1f')} points.",
        change[CITED],
        below(0),
    )
    verdicts.claim(
        "F2",
        "C",
        "In a rerun on CIFAR-100, every baseline's global model is worse than its local ones.",
        "That difference among all seen classes, as a mean over tasks and seeds.",
        f"{each_method(ours['fusion_all_seen'][BASELINES])}. "
        f"Task-aware: {each_method(ours['fusion_task_aware'][BASELINES])}.",
        mean_of_method(ours["fusion_all_seen"][BASELINES]),
        below(0),
        inferred=ON_FEATURES,
        condition=_either_space(ours["fusion_all_seen"], ours["fusion_task_aware"]),
    )

    verdicts.claim(
        "F3",
        "C, Tables 5-6",
        "In its tables, FedAE's global model is better than its local ones.",
        "The paper's Table 6 minus its Table 5, cell by cell.",
        f"{span(change['fedae'], '+.1f')} points; mean {change['fedae'].mean():+.1f}.",
        change["fedae"],
        above(0),
    )
    gain = ours["fusion_task_aware"]["fedae"]
    verdicts.claim(
        "F4",
        "C",
        "In a rerun on CIFAR-100, FedAE's global model is better than its local ones.",
        "That difference task-aware, as a mean over tasks and seeds.",
        f"{gain.mean():+.1f} points ({span(gain, '+.1f')} by seed). "
        f"All seen: {ours['fusion_all_seen']['fedae'].mean():+.1f}.",
        mean_of_method(gain),
        above(0),
        inferred=f"{OUR_FEDAE} `08_fedae` runs their protocol too.",
        by=f"On our features, fusion moves the task-aware accuracy by {gain.mean():+.1f} points, "
        f"and in the paper by {change['fedae'].mean():+.1f}.{_by_the_authors(evidence)}",
    )


def _either_space(all_seen: pd.DataFrame, task_aware: pd.DataFrame) -> str:
    seen, aware = (span(its[BASELINES].mean(), "+.1f") for its in (all_seen, task_aware))
    return (
        f"It holds among all classes seen, where averaging moves the accuracy by {seen} points. "
        f"If the model is told the task, that is {aware}."
    )


def _by_the_authors(evidence: Evidence) -> str:
    """The gain under the authors' protocol, where their supplement and their code differ."""
    forms = {
        (True, "gaussian"): "if we follow the supplement",
        (False, "uniform"): "if we follow their code's two defaults that contradict it",
    }
    runs, gains = evidence.by_the_authors, []
    by_form = grid.grouped(
        runs, lambda run: (run.settings["personalize"], run.settings.get("latents") or "gaussian")
    )
    for form, words in forms.items():
        if own := [measures(run)["fusion_task_aware"] for run in by_form[form]]:
            gains.append(f"{np.mean(own):+.1f} {words}")
    if not gains:
        return ""
    short = " and a shortened extractor" * any(short_extractor(run.backbone) for run in runs)
    return f" Under the authors' own protocol{short}, it is {', and '.join(gains)}."


def forgetting(verdicts: Verdicts, evidence: Evidence) -> None:
    ours = measured(evidence)
    share = 100 * table7[CITED][1:] / table7[CITED].iloc[0]
    verdicts.claim(
        "F5",
        "C, Table 7",
        "In its tables, no baseline alleviates temporal forgetting.",
        "The share of its first accuracy that each keeps in the paper's table; we ask for under "
        "half.",
        f"{span(share, '.0f')}%.",
        share,
        below(50),
    )
    kept = {
        space: 100 * ours[f"last_{space}"][BASELINES] / ours[f"first_{space}"][BASELINES]
        for space in ("task_aware", "all_seen")
    }
    verdicts.claim(
        "F6",
        "C",
        "In a rerun on CIFAR-100, no baseline alleviates temporal forgetting.",
        "That share after the last task, among all seen classes, as a mean over seeds.",
        f"In percent: {each_method(kept['all_seen'], '.0f')}. "
        f"Task-aware: {each_method(kept['task_aware'], '.0f')}.",
        mean_of_method(kept["all_seen"]),
        below(50),
        inferred=f"{ON_FEATURES} {REPLAY}",
        by="After the last task and among all classes seen, the baselines keep "
        f"{span(kept['all_seen'].mean(), '.0f')}% of their first accuracy, and in the paper "
        f"{span(share, '.0f')}%. We ask for under half.",
    )

    decline = table7["fedae"][0] - table7["fedae"][1:]
    verdicts.claim(
        "F7",
        "C, Table 7",
        "In its tables, FedAE shows little to no decline on the first task.",
        "The decline in the paper's table; we allow 2 points.",
        f"At most {decline.max():.2f} points.",
        decline,
        below(2),
    )
    aware, seen = (
        (ours[f"first_{space}"] - ours[f"last_{space}"])["fedae"]
        for space in ("task_aware", "all_seen")
    )
    lda = (ours["first_all_seen"] - ours["last_all_seen"])["lda"]
    compete = f"Among all seen classes it is {seen.mean():.1f} points."
    if lda.notna().any():
        compete += (
            f" There even LDA, which forgets nothing, loses {lda.mean():.1f} to later classes."
        )
    told = (
        "It holds only if the model is told the task, and then by construction, as that task's "
        f"VAEs never change. Among all classes seen, the decline is {seen.mean():.1f} points."
    )
    verdicts.claim(
        "F8",
        "C",
        "In a rerun on CIFAR-100, FedAE shows little to no decline on the first task.",
        "The mean decline by the last task, task-aware as in the authors' code.",
        f"{aware.mean():.1f} points. {compete}",
        mean_of_method(aware),
        below(2),
        inferred=OUR_FEDAE,
        condition=told if seen.mean() >= 2 else "",
    )

    last = ours["last_all_seen"]
    ahead = last[BASELINES].rsub(last["fedae"], axis=0)
    verdicts.claim(
        "F9",
        "A.3 and C, implied",
        "FedAE keeps the first task better than every baseline.",
        "On CIFAR-100: FedAE's mean lead on it after the last task, among all seen classes.",
        f"{each_method(ahead)} points.",
        mean_of_method(ahead),
        above(0),
        inferred=f"{OUR_FEDAE} {ON_FEATURES} {REPLAY}",
        by="After the last task and among all classes seen, FedAE's lead is "
        f"{span(ahead.mean(), '+.1f')} points.",
    )

    apart = (table7.iloc[0] - table5.iloc[0]).abs()
    verdicts.claim(
        "F10",
        "C, Tables 5 and 7",
        "Both first columns are the first task's model on the first task.",
        "The two columns, which should then be equal; we allow 0.5 points.",
        f"{(apart > 0).sum()} of {len(apart)} rows differ, by at most {apart.max():.2f} points.",
        apart,
        below(0.5),
        condition="They come from separate evaluations or runs." if apart.any() else "",
    )

    excess = [4 + 3 * 2 - 10, 25 + 3 * 25 - 100, 5 * 10 - (25 + 25), 100 * (500 + 100) - 60_000]
    verdicts.claim(
        "F11",
        "A.1, A.2",
        "Public and private classes make up each dataset. On CIFAR-100, five tasks use a client's "
        "classes once each, and a class has 500 + 100 images.",
        "The supplement's own numbers, added up.",
        f"{excess.count(0)} of {len(excess)} sums are right.",
        np.abs(excess),
        below(1),
    )

    verdicts.enter(
        "F12",
        "A.3",
        "No prior work adopts this setting, and the three metrics are novel.",
        "Claims about the literature. The supplement does not define the metrics.",
        "–",
        "",
        UNTESTABLE,
    )
