"""Text that comes from a caller's data, made fit for a table or a legend."""


def printable(name: str, width: int) -> str:
    """Return a name on one line of at most `width`, with control characters spelled out."""
    text = name if name.isprintable() else repr(name)[1:-1]
    half = width // 2
    return text if len(text) <= width else f"{text[: half - 1]}...{text[2 - half :]}"
