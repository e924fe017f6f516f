"""Font sizes, colors and markers that the plots share."""

from typing import Any

FONT_SIZE = 9
MIN_FONT_SIZE = 5
# Variable names are literal text, even if they contain dollar signs.
RC_PARAMS: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False, "font.size": FONT_SIZE}

# Okabe and Ito's palette, which is distinguishable under each kind of color blindness.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
PINK = "#CC79A7"
SKY_BLUE = "#56B4E9"
PALETTE = BLUE, VERMILION, GREEN, ORANGE, PINK, SKY_BLUE
GRAY = "#8C8C8C"

VERDICT_COLORS = {"present": BLUE, "undecided": GRAY, "absent": ORANGE}
VERDICT_MARKERS = {"present": "o", "undecided": "s", "absent": "X"}
