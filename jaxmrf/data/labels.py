"""Classification of category labels by their text: conventional orders and non-responses."""

import re
from collections.abc import Sequence

_NEGATIVE = re.compile(
    r"no|n|false|f|off|absent|none|never|(not |un)(selected|checked|ticked|mentioned|quoted)"
)
_POSITIVE = re.compile(r"yes|y|true|t|on|present|selected|checked|ticked|mentioned|quoted")
_NEGATION_PREFIX = re.compile(r"(not|no|non|un)[-_ ]?")
# Matched against the words of a label, without apostrophes, punctuation or a leading code.
_NON_RESPONSE = re.compile(
    r"(.* )?(refused?|refusal|dont know|do not know|dk|no answer|not applicable|inapplicable"
    r"|no response|not answered|not asked|does not apply|doesnt apply|no opinion)( .*)?"
    r"|(i )?(prefer|rather|would rather|choose) not( to)? (say|answer|respond|disclose).*"
    r"|declined?( to .*)?|(cant|cannot) (say|choose|remember)|(dont|do not) remember"
    r"|not (sure|stated|ascertained|reported|available|in universe)|unsure|unknown"
    r"|(system |user )?missing( .*)?|(valid |legitimate )?skip(ped)?|item non ?response"
    r"|n a|na|nan|nap|iap|inap( .*)?|niu"
    r"|weiss nicht|keine angabe|k a|verweigert|ne sait pas|je ne sais pas|nsp|refus|sans réponse"
    r"|no sabe.*|no contesta|ns nc|não sabe.*|non sa|non so|non risponde|weet (ik )?niet"
    r"|geen antwoord"
)


def find_non_responses[Label](labels: Sequence[Label]) -> list[Label]:
    """Return the ordered `labels`, such as "Refused", that denote a missing value.

    The midpoint of a scale is exempt, as in "No" < "Don't know" < "Yes", and so is the negation
    of another label, as in "Not sure" < "Very sure".
    """
    indices = [index for index, label in enumerate(labels) if is_non_response(label)]
    if not indices:
        return []
    last_words = [
        normalize_label(label).rpartition(" ")[2]
        for index, label in enumerate(labels)
        if index not in indices
    ]
    negations = {f"{prefix}{word}" for word in last_words for prefix in ("not ", "un")}
    indices = [index for index in indices if normalize_label(labels[index]) not in negations]
    if len(labels) > 1 and indices == [(len(labels) - 1) / 2]:
        return []
    return [labels[index] for index in indices]


def is_known_ascending_pair(lower: object, upper: object) -> bool:
    """Return whether `lower` conventionally precedes `upper`, as "no" precedes "yes"."""
    lower_text, upper_text = normalize_label(lower), normalize_label(upper)
    prefix = lower_text.removesuffix(upper_text)
    if lower_text.endswith(upper_text) and _NEGATION_PREFIX.fullmatch(prefix):
        return True
    return _get_polarity(lower_text, upper_text) < _get_polarity(upper_text, lower_text)


def has_ambiguous_order(categories: Sequence[object]) -> bool:
    """Return whether `categories` are two labels, with text, that have no conventional order."""
    return (
        len(categories) == 2
        and any(isinstance(label, str) for label in categories)
        and not is_known_ascending_pair(*categories)
    )


def normalize_label(label: object) -> str:
    """Return `label` as stripped, casefolded text."""
    return str(label).strip().casefold()


def is_non_response(label: object) -> bool:
    """Return whether `label` is a common phrase for a missing value."""
    words = re.findall(r"[^\W\d_]+", re.sub("['`\u2019\u00b4]", "", normalize_label(label)))
    return isinstance(label, str) and bool(_NON_RESPONSE.fullmatch(" ".join(words)))


def _get_polarity(label: str, other: str) -> int:
    """Return -1 for a negative word, 1 for a positive word and otherwise 0."""
    # A single letter is an abbreviation only if paired with its opposite: "f" may be "female".
    if len(label) == 1 and {label, other} not in ({"n", "y"}, {"f", "t"}):
        return 0
    return bool(_POSITIVE.fullmatch(label)) - bool(_NEGATIVE.fullmatch(label))
