"""Words that a run's own tables and the index must have in common."""

SOURCES = {"paper": "the paper's", "tuned": "tuned", "ours": "our default", "yours": "yours"}


def machine(hardware: str, device: str, threads: int) -> str:
    """What a time was taken on."""
    return f"{hardware}, {threads} thread(s)" if device == "cpu" else hardware
