"""Numbers as people type them, such as 2,5 and 1,299.99."""

from typing import Literal

from asrep.reading.sources.table import literal

NO_NUMBER = r"(?i)\s*(null|none|nan|n/?a|#n/a|\\N|-)?\s*"  # what exports write for a missing number
DECIMAL_COMMA = r"\s*-?(\d+,(\d\d?|\d{4,})|0,\d+|\d{1,3}(\.\d{3})+,\d+)\s*"
AMBIGUOUS = r"\s*-?[1-9]\d{0,2},\d{3}\s*"  # 1,200 is 1200 in London and 1.2 in Paris
_THOUSANDS = r"\s*-?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})\s*"


def matches(text: str, pattern: str) -> str:
    """SQL for whether the whole of the SQL `text` matches."""
    return f"regexp_full_match({text}, {literal(pattern)})"


def as_number(text: str, decimal_mark: Literal[".", ","] | None = None) -> str:
    """SQL for the SQL `text` as a number, or NULL. Without a `decimal_mark`, an ambiguous one is NULL too."""
    commas, points = DECIMAL_COMMA, _THOUSANDS
    if decimal_mark == ",":
        commas += rf"|{AMBIGUOUS}|-?[1-9]\d{{0,2}}(\.\d{{3}})+"
    elif decimal_mark == ".":
        points += f"|{AMBIGUOUS}"
    options = [
        f"try_cast({text} AS DOUBLE)",
        f"CASE WHEN {matches(text, commas)} THEN replace(replace({text}, '.', ''), ',', '.')::DOUBLE "
        f"WHEN {matches(text, points)} THEN replace({text}, ',', '')::DOUBLE END",
    ]
    # The plain cast is the quicker, but takes 1.200 for 1.2.
    return f"nullif(coalesce({', '.join(options[:: -1 if decimal_mark == ',' else 1])}), 'NaN'::DOUBLE)"
