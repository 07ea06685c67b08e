"""Write the tables and the plot of docs/performance.md, and the tables of two other pages, from the JSON files.

Usage: python -m benchmarks.tables
"""

from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from training.jobs import ROOT, fill
from training.pages import nano, records
from training.pages.records import Results, origin
from training.recipes.full_size import TOKENS
from transposer_hf.pretraining.sizes import SIZES
from transposer_hf.reports.figures import png
from transposer_hf.reports.tables import markdown_table
from transposer_hf.storage.loading import load_config

from .interfaces import IN_TURNS, START_UP, WHOLE
from .runners import CONTROL, RANDOM
from .speed import MIXED
from .stock import BERT, LONG, MINI, MINILM, NANO, ONE, SHORT, WINDOWS
from .stock import MIXED as MIXED_TEXTS


def recorded(name: str) -> Any:
    return records.recorded(f"benchmarks/{name}")


def speed(results: Results) -> str:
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
        f"{mixed['returned_mib']:,.0f} MiB, but its padding is never written. From {origin(results.values())}."
    )


def long() -> str:
    results = recorded("long")
    rows = [
        [title, f"{row['tokens_per_second']:,.0f}" if "tokens_per_second" in row else "", f"{row['peak_gb']:.1f}"]
        for title, row in results.items()
    ]
    return f"{markdown_table([['work', 'tokens a second', 'peak GB'], *rows])}\n\nFrom {origin(results.values())}."


def large_files(results: Results) -> str:
    """For docs/predicting.md."""
    rows = [[title, f"{row['rows_per_second']:,.0f}", f"{row['peak_mib']:,.0f}"] for title, row in results.items()]
    return f"{markdown_table([['work', 'rows a second', 'peak MiB'], *rows])}\n\nFrom {origin(results.values())}."


def gpu(results: Results) -> str:
    rows = [
        [title, f"{row['speedup']:.2f}x", f"{row['bert_ms']:.0f}", f"{row['transposer_ms']:.0f}"]
        for title, row in results.items()
        if title != MIXED
    ]
    table = markdown_table([["work", "over BERT", "BERT, ms", "mini, ms"], *rows])
    return f"{table}\n\nFrom {origin(results.values())}."


def generation(results: Results) -> str:
    times = results["milliseconds"]
    short, long = times["transposition"]
    rows = [["decoder", *(f"after {int(n):,} tokens, ms" for n in (short, long)), "growth", "over transposition's"]]
    for name, row in times.items():
        ratios = (row[long] / other for other in (row[short], times["transposition"][long]))
        rows.append([name, f"{row[short]:.2f}", f"{row[long]:.2f}", *(f"{ratio:.2f}x" for ratio in ratios)])
    return f"{markdown_table(rows)}\n\nFrom {origin([results])}."


def release(results: Results) -> str:
    """A row for each interface, and a column for each workload. Other jobs get a row each."""
    works = (ONE, SHORT, MIXED_TEXTS, LONG)
    ratios = {title: f"{row['speedup']:.2f}x" for title, row in results.items()}
    grid = [[kind, *(ratios.pop(f"{kind}: {work}", "") for work in works)] for kind in (*IN_TURNS, *WHOLE)]
    tables = [["over 0.1.0", *works], *grid], [["work", "over 0.1.0"], *map(list, ratios.items())]
    return "\n\n".join([*map(markdown_table, tables), f"From {origin(results.values())}."])


def costs() -> str:
    """For docs/pretraining.md. A GPU's rate for `base` is scaled from `mini`'s by the weights of their layers."""
    recipes, mini = records.recorded("model_cards/scratch/recipes"), records.recorded("model_cards/mini/results")
    small = recipes["small"]
    rates = [("small", small["hardware"], small["tokens_per_second"])]
    distil, base, ours = mini["stages"]["distil"], SIZES["base"], load_config(MINI)
    scale = ours.num_hidden_layers * ours.hidden_size**2 / (base.layers * base.width**2)
    rates.append(("base", f"{mini['hardware']}, scaled from mini", scale * distil["tokens"] / distil["seconds"]))
    rows = [
        [size, f"{TOKENS[size]:,}", device, f"{rate:,.0f}", f"{TOKENS[size] / rate / 3600:,.1f}"]
        for size, device, rate in rates
    ]
    table = markdown_table([["recipe", "tokens", "device", "tokens a second", "estimated hours"], *rows])
    return f"{table}\n\nFrom {origin([small, mini])}."


def named(results: Results, *kinds: str) -> Results:
    return {title: row for title, row in results.items() if title.partition(":")[0] in kinds}


def by_length(results: Results) -> list[Results]:
    return sorted(named(results, "length").values(), key=lambda row: row["tokens"])


def over(row: Results, name: str) -> str:
    return f"{row['speedups'][name]:.2f}x" if name in row["speedups"] else ""


def peak(row: Results, name: str) -> str:
    return f"{row['models'][name]['peak_mib']:,.0f}"


def interfaces(results: Results) -> str:
    """On long documents, MiniLM reads windows and BERT the whole text. Elsewhere they are one model."""
    rows = [["work", "mini, ms", "over MiniLM", "over BERT", "mini, MiB", "MiniLM, MiB", "share of matmul rate"]]
    chosen = named(results, *IN_TURNS, *WHOLE)
    for title, row in chosen.items():
        teacher, time = WINDOWS if WINDOWS in row["models"] else MINILM, 1000 * row["models"][MINI]["seconds"]
        ratios, peaks = (over(row, name) for name in (teacher, BERT)), (peak(row, name) for name in (MINI, teacher))
        rows.append([title, f"{time:,.0f}", *ratios, *peaks, f"{row['share']:.0%}"])
    rate = fmean(row["matmul_gflops"] for row in chosen.values())
    return (
        f"{markdown_table(rows)}\n\nThe machine multiplies float32 matrices at about {round(rate, -1):,.0f} GFLOP/s. "
        f"`transposer --help` answers in {results[START_UP]['models']['--help']['seconds']:.2f} s. "
        f"From {origin(results.values())}."
    )


def architectures(results: Results) -> str:
    peers, rows = (CONTROL, *RANDOM), named(results, "model")
    body = [[title, *(over(row, name) for name in peers)] for title, row in rows.items()]
    return markdown_table([["work", *(f"over {name}" for name in peers)], *body])


def lengths(results: Results) -> str:
    peers = (BERT, *RANDOM, WINDOWS)
    rows = [["tokens", "mini, tokens a second", *(f"over {name}" for name in peers), "mini, MiB", "BERT, MiB"]]
    rows[0].append("nano over BERT")
    for row in by_length(results):
        amounts = (f"{amount:,.0f}" for amount in (row["tokens"], row["tokens"] / row["models"][MINI]["seconds"]))
        nano_ratio = f"{row['speedups'][BERT] / row['speedups'][NANO]:.1f}x"
        rows.append([*amounts, *(over(row, name) for name in peers), peak(row, MINI), peak(row, BERT), nano_ratio])
    return markdown_table(rows)


def plot(results: Results) -> Figure:
    rows, figure = by_length(results), Figure((10, 4), layout="constrained")
    tokens, (rate, memory) = [row["tokens"] for row in rows], figure.subplots(1, 2)
    for name, marker in zip(rows[0]["models"], "*osD^v", strict=True):
        found = [row["models"][name] for row in rows]
        style = {"label": name, "marker": marker, "linewidth": 3 if name in (MINI, NANO) else 1.2}
        rate.loglog(tokens, [count / x["seconds"] for count, x in zip(tokens, found, strict=True)], **style)
        memory.loglog(tokens, [max(x["peak_mib"], 1) for x in found], **style)
    for axis, title in ((rate, "Tokens a second"), (memory, "Peak memory without the weights, MiB")):
        axis.set(title=title, xlabel="tokens in the text")
        axis.set_xticks(tokens, [f"{count:,}" for count in tokens])
        axis.minorticks_off()
        axis.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.yaxis.set_major_formatter("{x:,.0f}")
        axis.grid(alpha=0.3)
    rate.legend()
    return figure


def main() -> None:
    results = recorded("interfaces")
    parts = {"speed": speed(recorded("speed")), "gpu": gpu(recorded("speed_gpu")), "long": long()}
    parts |= {"fastest": nano.speed(), "release": release(recorded("release"))}
    parts |= {table.__name__: table(results) for table in (interfaces, architectures, lengths)}
    (ROOT / "docs" / "performance.png").write_bytes(png(plot(results)))
    fill(ROOT / "docs" / "performance.md", parts | {"generation": generation(recorded("generation"))})
    fill(ROOT / "docs" / "predicting.md", {"large_files": large_files(recorded("large_files"))})
    fill(ROOT / "docs" / "pretraining.md", {"costs": costs()})


if __name__ == "__main__":
    main()
