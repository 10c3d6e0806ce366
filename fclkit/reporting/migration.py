"""result.json of format 1, as fclkit 0.1 and 0.2 wrote it, in today's format.

Nothing is dropped. What those files never held, such as which test rows were right, stays absent.
"""

from dataclasses import asdict
from typing import Any

from fclkit._utils.digests import digest
from fclkit.data.names import NAMES, named_source
from fclkit.experiment.identity import Identity
from fclkit.reporting.roster import METHODS


def upgrade(record: dict[str, Any]) -> dict[str, Any]:
    for method, result in record["results"].items():
        result.setdefault("evaluation", "afcl" if "average_accuracy" in result else "fedae")
        if "identity" not in result:
            result["identity"] = asdict(_identity(record, method, result))
    return record | {"format": 2}


def _identity(record: dict[str, Any], method: str, result: dict[str, Any]) -> Identity:
    given, environment, budget = record["parameters"], result["environment"], result["budget"]
    version, sources = environment.get("version"), result["setting_sources"]
    code = str(1 if version is None else version)
    if method not in METHODS:
        code = digest([environment.get("code"), version])[:16]
    settings = {k: value for k, value in result["settings"].items() if sources[k] == "yours"}
    if given.get("model") and "resnet" in result["label"].lower():
        settings["model"] = given["model"]
    participation = given.get("participation", 1.0)
    return Identity(
        data=_source(record["data"], given.get("dataset")),
        split=record["data"]["split"],
        method=method,
        code=code,
        settings=settings,
        budget={
            "rounds": budget["rounds"],
            "epochs": budget["epochs"],
            "participation": participation,
        },
        seed=given.get("seed") or 0,
    )


def _source(data: dict[str, Any], dataset: Any) -> str:
    """What `Dataset.source` is for the same data, as far as the file tells."""
    if dataset in NAMES and not data.get("from_file"):
        source = named_source(dataset, data["backbone"])
    else:
        source = data.get("rows") or data["fingerprint"]
        source = digest([source, "table"]) if data.get("table") else source
    return digest([source, data["slice"]]) if data.get("slice") else source
