"""Tables that read in a terminal and paste into Markdown."""


def speed_up(ours, theirs):
    """Describe how many times faster one Timing is than another."""
    return f"{theirs.mark}{theirs.seconds / ours.seconds:.1f}x"


def table(header, rows):
    widths = [max(len(str(cell)) for cell in column) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    padded = [map(str.ljust, map(str, line), widths) for line in lines]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


LEGEND = "> marks a lower bound: the peer had not reached the accuracy when its time ran out."
