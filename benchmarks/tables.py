"""Write the tables of docs/performance.md from the JSON files here.

Usage: python -m benchmarks.tables
"""

import json
from pathlib import Path
from typing import Any

from training.comparisons import origin
from training.jobs import ROOT, fill
from transposer_hf.reports.tables import markdown_table

from .speed import MIXED


def recorded(name: str) -> Any:
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text())


def speed() -> str:
    results = recorded("speed")
    rows = [["work", "over BERT", "over the control", "BERT, ms", "mini, ms", "BERT, MiB", "mini, MiB"]]
    mixed = results.pop(MIXED)
    for title, row in results.items():
        ratios = (f"{row[name]:.2f}x" for name in ("speedup", "over_control"))
        amounts = (f"{row[f'{model}_{unit}']:,.0f}" for unit in ("ms", "peak_mib") for model in ("bert", "transposer"))
        rows.append([title, *ratios, *amounts])
    return (
        f"{markdown_table(rows)}\n\nOne batch of 31 short texts and one of 16,384 tokens takes "
        f"{mixed['time_together_over_apart']:.2f} times as long as its two parts apart. Its peak is "
        f"{mixed['together_peak_mib']:,.0f} MiB beside their {mixed['apart_peak_mib']:,.0f}. The returned tensor spans "
        f"{mixed['returned_mib']:,.0f}, but its padding is never written. From {origin(results.values())}."
    )


def long() -> str:
    results = recorded("long")
    rows = [
        [title, f"{row['tokens_per_second']:,.0f}" if "tokens_per_second" in row else "", f"{row['peak_gb']:.1f}"]
        for title, row in results.items()
    ]
    return f"{markdown_table([['work', 'tokens a second', 'peak GB'], *rows])}\n\nFrom {origin(results.values())}."


def main() -> None:
    fill(ROOT / "docs" / "performance.md", {"speed": speed(), "long": long()})


if __name__ == "__main__":
    main()
