"""The colours, the font and the escaping of text that all pictures share."""

import html
import unicodedata

FONT = "Helvetica"
FONT_SIZE = 12
SMALL_FONT_SIZE = 10

INK = "#22303c"
MUTED = "#75828f"
FAINT = "#dde3e9"
PANEL = "#f4f6f8"
PAPER = "#ffffff"
ACCENT = "#2f6fb0"

# Shapes carry the meaning too, so that a picture survives printing in grey.
CHANCE_FILL = PAPER
OBSERVED_FILL = "#c9d3dd"
DECISION_FILL = "#cfe5fb"
UTILITY_FILL = "#fde7b4"

# Okabe and Ito's, which most colour-blind readers can tell apart.
ACTION_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c7a00", "#555555")

LONGEST_TEXT = 48


def shortened(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 1] + "…"


def escaped(text: str) -> str:
    """A user's text as one line that Graphviz shows as typed, in a plain label or inside an HTML-like one."""
    text = shortened(text)
    # XML cannot hold control characters, and an empty HTML-like element is a syntax error.
    printable = "".join(
        " " if unicodedata.category(each) in ("Cc", "Cs") or each in "\ufffe\uffff" else each for each in text
    )
    return html.escape(printable or " ").replace("\\", "\\\\").replace("]", "&#93;")
