"""The benchmarks' command lines, and tables that read in a terminal and paste into Markdown."""

import argparse
from fnmatch import fnmatch

LEGEND = "> marks a lower bound: the peer had not reached the accuracy when its time ran out."
OPTIONS = {
    "--scale": {"type": float, "default": 1.0, "help": "multiplies the number of rows"},
    "--cap": {"type": float, "default": 5.0, "help": "seconds allowed for one fit of a peer"},
}


def command_line(description, flags=OPTIONS):
    parser = argparse.ArgumentParser(description=description)
    for flag in flags:
        parser.add_argument(flag, **OPTIONS[flag])
    return parser


def matching(items, patterns):
    """Return the items whose names match one of the shell-style patterns."""
    chosen = [item for item in items if any(fnmatch(str(item), pattern) for pattern in patterns)]
    if not chosen:
        raise SystemExit(f"Nothing matches {patterns}. Choose from: {', '.join(map(str, items))}")
    return chosen


def speed_up(ours, theirs):
    """Describe how many times faster one Timing is than another."""
    ratio = theirs.seconds / ours.seconds
    return f"{theirs.mark}{ratio:.{1 if ratio >= 1 else 2}f}x"


def row(cells, widths):
    return f"| {' | '.join(map(str.ljust, map(str, cells), widths, strict=True))} |"


def table(header, rows):
    widths = [max(len(str(cell)) for cell in column) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(row(line, widths) for line in lines)
