"""SVG as text: what it can hold, and Matplotlib's made smaller."""

import re

_TAG = re.compile(r"<[^>]*>")
# Matplotlib numbers its groups. In a page with several figures these ids would clash, too.
_NUMBERED_GROUP = re.compile(r'<g id="[a-z0-9.]+_\d+">')
# Where there is no Times, a wider font would run into its neighbours.
_AS_WIDE_AS_TIMES = "text{font-size-adjust:ch-width .5!important}"


def printable(text: str) -> str:
    """Replaces what XML cannot hold: control characters and halves of surrogate pairs."""
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in text)


def _compact_tag(tag: str) -> str:
    if tag.startswith("<?"):
        return tag
    tag = re.sub(r' transform="rotate\(-?0 [^)]*\)"', "", tag)
    # A hundredth of a point is finer than any printer.
    tag = re.sub(r"(\d\.\d\d)\d+", r"\1", " ".join(tag.split()))
    # A browser does not have Matplotlib's font. Times has its widths.
    tag = tag.replace("'STIXGeneral'", "Times,serif")
    return re.sub(r"(?<=[:;]) ", "", tag)


def compact(svg: str) -> str:
    """Returns the same picture on one line, without the groups and digits that change nothing."""
    are_kept: list[bool] = []

    def replace(found: re.Match[str]) -> str:
        tag = found[0]
        if tag == "</g>":
            return tag if are_kept.pop() else ""
        if tag.startswith(("<g>", "<g ")) and not tag.endswith("/>"):
            are_kept.append(not _NUMBERED_GROUP.fullmatch(tag))
            return _compact_tag(tag) if are_kept[-1] else ""
        is_needless = tag.startswith("<!DOCTYPE") or _NUMBERED_GROUP.fullmatch(f"{tag[:-2]}>")
        return "" if is_needless else _compact_tag(tag)

    svg = _TAG.sub(replace, re.sub(r">\s*\n\s*<", "><", svg))
    return svg.replace("</style>", f"{_AS_WIDE_AS_TIMES}</style>", 1)
