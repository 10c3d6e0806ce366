"""A verdict on each claim of the two supplements. `12_claims` shows them."""

from fclkit.workbook.claims import afcl, fedae
from fclkit.workbook.claims.evidence import Evidence
from fclkit.workbook.claims.verdicts import Verdicts


def from_results(evidence: Evidence) -> Verdicts:
    """The claims about the experiments, for which nothing is computed anew."""
    verdicts = Verdicts()
    for test in (afcl.invariance, afcl.comparisons, fedae.fusion, fedae.forgetting):
        test(verdicts, evidence)
    return verdicts


def judge(evidence: Evidence) -> Verdicts:
    """By key: A is for AFCL, F for FedAE and M for a misprint."""
    from fclkit.workbook.claims import theory  # and so torch, which the index does without

    verdicts = from_results(evidence)
    for on_the_spot in (theory.first_lemmas, theory.the_recursion, theory.misprints):
        on_the_spot(verdicts)
    for key, claim in verdicts.items():
        if key.startswith("M"):  # so that a row is fair when cited alone
            verdicts[key] = claim._replace(
                condition=f"{claim.condition} This is a misprint, and no result changes.".strip()
            )
    return Verdicts(sorted(verdicts.items(), key=lambda item: (item[0][0], int(item[0][1:]))))
