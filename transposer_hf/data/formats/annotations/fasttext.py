"""fastText: a line for each text, with its classes among the words as `__label__name`."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

SUFFIXES = {".ft", ".fasttext"}
LABEL = re.compile(r"(?<!\S)__label__(\S+)")


def matches(lines: Sequence[str]) -> bool:
    """Whether most lines have a label. The first must have one, or it could be a table's header."""
    labelled = [bool(LABEL.search(line)) for line in lines if line.strip()]
    return bool(labelled) and labelled[0] and 2 * sum(labelled) > len(labelled)


def read(lines: Iterable[str]) -> list[dict[str, Any]]:
    """Rows of `text` and `label`. The labels are lists if any line has several."""
    # fastText's own data sets put " , " between the label and the text.
    rows = [(LABEL.sub("", line).strip().removeprefix(", "), LABEL.findall(line)) for line in lines if line.strip()]
    is_multi_label = any(len(labels) > 1 for _, labels in rows)
    return [{"text": text, "label": labels if is_multi_label else next(iter(labels), None)} for text, labels in rows]
