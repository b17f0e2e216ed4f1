"""What may be shown of a program's output, which can quote any setting of its host."""

from gpuready.collector.reduction.log_text import log_text
from gpuready.evidence.framing import last_words


def complaint(output: str, lines: int = 8, shown_anyway: str = "") -> str:
    """Its last words, where they read like language, names, versions or numbers."""
    return log_text(last_words(output, lines), shown_anyway)
