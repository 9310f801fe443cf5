"""A part's table as people read it, and the same for LaTeX."""

from pathlib import Path

from flrsp.experiments.study.summary import Line
from flrsp.storage.files import write_text

Table = tuple[list[str], list[list[str]]]
"""The heads, and the rows."""
TWO_DECIMALS = {
    "Epsilon": "epsilon",
    "SSIM, mask-blind": "ssim_mask_blind",
    "SSIM, strongest": "ssim",
    "Stranger": "best_stranger_ssim",
    "Membership AUC": "membership_auc",
}
AS_TEXT = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "\n": " ", "\r": " "}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # after \\, these would be read as its options
)


def table_of(lines: list[Line]) -> Table:
    """Without the columns that are empty."""
    rows = [_row(line) for line in lines]
    heads = [head for head in rows[0] if any(row[head] for row in rows)]
    return heads, [[row[head] for head in heads] for row in rows]


def accuracy_of(line: Line) -> str:
    return _in_percent(line, "accuracy", ".1f")


def difference_of(line: Line) -> str:
    return _in_percent(line, "difference", "+.1f")


def _in_percent(line: Line, key: str, style: str) -> str:
    value, margin = line.figures[key], line.figures[f"{key}_margin"]
    if value is None:
        return ""
    return format(100 * value, style) + ("" if margin is None else f" ± {100 * margin:.1f}")


def _row(line: Line) -> dict[str, str]:
    """The results come first, where a phone shows them."""
    figures, axis = line.figures, line.seeds[0].folder.cell.tune
    size, attacked = figures["bytes_an_upload"], figures["updates_attacked"]
    return {
        **line.labels,
        "Accuracy (%)": accuracy_of(line),
        "Difference": difference_of(line),
        "Upload (MB)": f"{size / 1e6:.3g}" if size else "",
        "Pictures": f"{figures['pictures_recognised']} of {attacked}" if attacked else "",
        **{h: "" if figures[k] is None else f"{figures[k]:.2f}" for h, k in TWO_DECIMALS.items()},
        "Verdict": figures["verdict"],
        **({f"Best {axis}": line.tuned + (" (edge)" if line.at_edge else "")} if axis else {}),
        "Seeds": f"{figures['seeds']} of {len(line.seeds)}",
    }


def write_latex(table: Table, path: Path) -> None:
    """A `tabular` for \\input. It needs no package."""
    heads, rows = table
    head, *body = (
        " & ".join(cell.translate(AS_TEXT) for cell in row) + r" \\" for row in (heads, *rows)
    )
    begin, rule = f"\\begin{{tabular}}{{{'l' * len(heads)}}}", r"\hline"
    write_text(path, "\n".join([begin, rule, head, rule, *body, rule, r"\end{tabular}", ""]))
