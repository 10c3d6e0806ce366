"""What AFCL's supplement claims of its experiments."""

import numpy as np
import pandas as pd

from fclkit.workbook.claims.evidence import Evidence, each_method, mean_of_method
from fclkit.workbook.claims.verdicts import UNTESTABLE, Verdicts, above, below, span
from fclkit.workbook.paper import grid

AFCL, BASELINES = "afcl-recursive", [*grid.BASELINES, *grid.PAPER_FORMS]
ON_RESNET = "experiment == 'afcl' and part == 'features'"
MAIN = f"{ON_RESNET} and dataset != 'imagenet-r'"
CHECKPOINT = "The ResNet-18 checkpoint is our choice, and γ = 1 is inferred."
BOTH = "On CIFAR-100 and Tiny-ImageNet:"
TIE = 0.025  # points: two test images in 10,000 may fall either way
OUR_BASELINES = "The choice of baselines, their small network and their budget are ours."


def by_dataset(values: pd.Series, form: str = ".2f") -> str:
    groups = values.dropna().groupby("dataset")
    return " and ".join(f"{span(its, form)} on {name}" for name, its in groups)


def each_dataset(table: pd.DataFrame, form: str = "+.1f") -> str:
    groups = table.dropna(how="all").groupby("dataset")
    return ". ".join(f"On {name}: {each_method(its, form)}" for name, its in groups)


def least(table: pd.DataFrame, form: str) -> str:
    """The lowest of the methods' means, on each dataset."""
    lowest = table.groupby("dataset").mean().min(axis=1).dropna()
    return " and ".join(f"{value:{form}} on {name}" for name, value in lowest.items())


def invariance(verdicts: Verdicts, evidence: Evidence) -> None:
    by_method = evidence.by_method

    def spread(query: str, *within: str) -> pd.Series:
        """For each run, the range of pooled accuracy among the runs on the very same features."""
        pooled, features = (by_method(name, query)[AFCL] for name in ("pooled", "features"))
        alike = pooled.groupby(["dataset", *within, features.astype(str)])
        return (alike.transform("max") - alike.transform("min")).where(
            pooled.notna() & (alike.transform("count") > 1)
        )

    pooled, average = by_method("pooled", MAIN), by_method("average", MAIN)
    weights = by_method("weight_error", MAIN)[AFCL].astype(float)
    gap = (pooled[AFCL] - pooled["joint"]).abs()
    verdicts.claim(
        "A7",
        "A.2, Theorem 1",
        "The model is that of joint learning, at the size of the paper's experiments.",
        f"{BOTH} weights against scikit-learn's (within 1e-6), and accuracy against joint "
        "training's.",
        f"The weights of AFCL as printed differ from joint learning's by at most "
        f"{weights.max():.0e}, and its accuracy by {gap.max():.2f} points.",
        np.maximum(weights / 1e-6, gap / TIE),
        below(1),
        note=CHECKPOINT,
    )

    verdicts.claim(
        "A8",
        "A.3, Theorem 2",
        "The model does not depend on the split, at the paper's α and task counts.",
        f"{BOTH} accuracy on the whole test set, across α, task counts and seeds on the same "
        "features.",
        f"Over all splits, accuracy on the whole test set is {by_dataset(pooled[AFCL])}.",
        spread(MAIN),
        below(TIE),
        note=CHECKPOINT,
    )

    by_tasks = average[AFCL].unstack("tasks")
    moved = (by_tasks[10] - by_tasks[5]).abs()
    pooled_only = (
        "It holds on the whole test set. The paper's average accuracy (Eq. 54) weighs all tasks "
        f"alike, and so moves by {span(moved)} points."
    )
    verdicts.claim(
        "A9",
        "A.3, citing Table 1",
        "Performance is identical with 25 and with 50 virtual clients, which are 5 clients in "
        "each of 5 or 10 tasks.",
        f"{BOTH} 5 against 10 tasks, on the whole test set and by Eq. 54.",
        f"Accuracy on the whole test set moves by {span(spread(MAIN, 'seed', 'alpha'))} points, "
        f"and Eq. 54 by {span(moved)}.",
        spread(MAIN, "seed", "alpha"),
        below(TIE),
        condition=pooled_only if moved.max() > TIE else "",
        note="A task's test set is ours: the classes at home in it. The authors' may differ.",
    )

    imagenet_r = f"{ON_RESNET} and dataset == 'imagenet-r'"
    verdicts.claim(
        "A10",
        "B.1",
        "The larger α on ImageNet-R does not affect AFCL.",
        "Accuracy on the whole test set, at α = 0.5 and 1.",
        f"It is {by_dataset(by_method('pooled', imagenet_r)[AFCL])}.",
        spread(imagenet_r, "seed", "tasks"),
        below(TIE),
        note=CHECKPOINT,
    )


def comparisons(verdicts: Verdicts, evidence: Evidence) -> None:
    by_method = evidence.by_method
    average = by_method("average", MAIN)
    lead = average[BASELINES].rsub(average[AFCL], axis=0)
    verdicts.claim(
        "A11",
        "B.1, implied",
        "AFCL is more accurate than the baselines.",
        "AFCL's lead in Eq. 54 over each baseline, in each run; then its means.",
        f"{span(lead, '+.1f')} points. {each_dataset(lead)}.",
        lead,
        above(0),
        inferred=f"{OUR_BASELINES} The backbone has seen ImageNet, the source of Tiny-ImageNet.",
        by=f"AFCL's mean lead over the best baseline, in points, is {least(lead, '+.1f')}. It "
        f"leads in {(lead > 0).sum().sum()} of {lead.count().sum()} single comparisons, and we "
        "ask for all.",
    )

    gain = average[BASELINES].xs(0.2, level="alpha") - average[BASELINES].xs(0.1, level="alpha")
    verdicts.claim(
        "A12",
        "B.1",
        "A larger α improves the baselines.",
        "Each baseline's mean gain in Eq. 54 from α = 0.1 to 0.2, on each dataset.",
        f"{each_dataset(gain, '+.2f')}. "
        f"Their standard errors are {span(gain.groupby('dataset').sem(), '.1f')} points.",
        mean_of_method(gain),
        above(0),
        inferred=f"{OUR_BASELINES} The claim is made of ImageNet-R, at α = 0.5 and 1.",
        by=f"The mean gains are {span(mean_of_method(gain), '+.1f')} points, with standard errors "
        f"of {span(gain.groupby('dataset').sem(), '.1f')}.",
    )

    fedmgp = by_method("average", "part == 'fedmgp'")["fedmgp"]
    margin = by_method("average", ON_RESNET)[AFCL] - fedmgp
    verdicts.claim(
        "A13",
        "B.1",
        "FedMGP, even on a ViT, is markedly worse than AFCL on ResNet-18.",
        "AFCL's lead in Eq. 54, in each run; we ask for 2 points.",
        f"In points, it is {by_dataset(margin, '+.1f')}.",
        margin,
        above(2),
        inferred="FedMGP's budget, and how its personal models are scored as one, are ours.",
    )

    runtime, machine = by_method("runtime", MAIN), by_method("machine", MAIN)
    comparable = machine[BASELINES].eq(machine[AFCL], axis=0)
    times = runtime[BASELINES].div(runtime[AFCL], axis=0).where(comparable)
    verdicts.claim(
        "A14",
        "B.2, implied",
        "AFCL is the more efficient by cumulative runtime. No figure is given.",
        "Each baseline's runtime over AFCL's, on the same hardware and threads: its mean on a "
        "dataset.",
        f"{each_dataset(times, '.1f')}. "
        f"AFCL is the faster in {(times > 1).sum().sum()} of {times.count().sum()} single runs.",
        mean_of_method(times),
        above(1),
        inferred=f"{OUR_BASELINES} These are wall times, without the backbone, on a machine that "
        "may have been busy. The paper's are on an RTX 4090D.",
        by="As a multiple of the time of AFCL as printed, the fastest baseline takes "
        f"{least(times, '.1f')}.",
    )

    verdicts.enter(
        "A15",
        "B.1",
        "Si-Blurry is more practical and challenging than disjoint classes; ImageNet-R is too hard "
        "for the baselines at a small α; FedMGP does not suit a ResNet.",
        "These explain choices. No measure or figure comes with them.",
        "–",
        "",
        UNTESTABLE,
    )
