"""Which words are one level of a nominal column, or one class of a target."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np

from mini_tabpfn.tables.cells import (
    MISSING_WORDS,
    DistinctValues,
    Floats,
    Quantity,
    canonical,
)
from mini_tabpfn.tables.outcomes import groups_differ

NA_SPELLINGS = ("NA", "Na", "na")
REGIONS = frozenset({"eu", "emea", "apac", "latam", "europe", "asia"})
TWO_LETTER_WORDS = frozenset({"no", "on", "ok", "up", "in", "si", "ja", "hi", "lo"})
MAX_CODE_LETTERS = 5
ANSWERS = frozenset({"yes", "no", "y", "n", "1", "0"})  # their case never carries meaning
MIN_SPELLING_ROWS = 5  # a spelling in fewer rows is a slip
MIN_PADDED_SHARE = 0.02  # of the rows, so that one "05" does not turn a column into codes
PADDED = re.compile(r"0\d+(\.\d+)?")
SPACES = re.compile(r"(?<!\d)\s+|\s+(?!\d)")  # "1 23" is not "12 3"
WHOLE_FLOAT = re.compile(r"-?\d+\.0")


def loose_key(word: str) -> str:
    """Return what stays of a word without its case and spaces. "1.0" and "TRUE" give "1".

    Codes such as "01" and "1.10" stay as they are.
    """
    key = SPACES.sub("", word.casefold())
    return key[:-2] if WHOLE_FLOAT.fullmatch(key) else {"true": "1", "false": "0"}.get(key, key)


def na_labels(words: Collection[str]) -> list[str]:
    """Return the spellings of NA that are labels, as beside EU and APAC, or Na beside Cl and K."""
    if not (spellings := [word for word in NA_SPELLINGS if word in words]):
        return []
    others = [word for word in words if word.lower() not in MISSING_WORDS]
    if any(word.lower() in REGIONS for word in others):
        return spellings
    if not all(word.isalpha() and len(word) <= MAX_CODE_LETTERS for word in others):
        return []
    pairs = [word for word in others if len(word) == 2 and word.lower() not in TWO_LETTER_WORDS]
    cases = {tuple(map(str.isupper, word)) for word in pairs}
    return [word for word in spellings if tuple(map(str.isupper, word)) in cases]


def are_padded_codes(distinct: DistinctValues) -> bool:
    """Tell whether a column holds codes with leading zeros, such as 01234 or 038.1."""
    if not (padded := [word for word in distinct.words if PADDED.fullmatch(word)]):
        return False
    if any("," in word or word.startswith("-") for word in distinct.words):
        return False
    decimals = {len(word.partition(".")[2]) for word in distinct.words}
    if len(decimals) == 1 and decimals != {0}:
        return False  # measurements of a fixed width, such as 08.5 and 12.0
    counts = distinct.counts()
    one_width = len(set(map(len, distinct.words))) == 1
    return one_width or sum(counts[word] for word in padded) >= MIN_PADDED_SHARE * counts.total()


def merge_spellings(
    distinct: DistinctValues, evidence: Callable[[], Floats] | None
) -> dict[str, str]:
    """Map each word to the commonest of the words that differ from it only in case or spaces.

    Parameters
    ----------
    distinct : DistinctValues
        The column.
    evidence : callable or None
        Gives other facts about the rows, as a [rows, facts] matrix. Spellings stay apart if each
        is frequent, and their rows plainly differ in these facts.

    Returns
    -------
    dict
        The level of each word.
    """
    counts, groups = distinct.counts(), defaultdict(list)
    for word in by_frequency(counts):
        groups[loose_key(word)].append(word)
    level_of: dict[str, str] = {}
    facts = None
    for key, words in groups.items():
        level_of |= dict.fromkeys(words, words[0])
        frequent = [word for word in words if counts[word] >= MIN_SPELLING_ROWS]
        if len(frequent) > 1 and evidence and key not in ANSWERS:
            facts = evidence() if facts is None else facts
            index = {word: i for i, word in enumerate(frequent)}
            spelling = distinct.per_row([index.get(word, -1) for word in distinct.words])
            if groups_differ(spelling[spelling >= 0], facts[spelling >= 0]):
                level_of |= {word: word for word in frequent}
    return level_of


def by_frequency(counts: Counter[str]) -> list[str]:
    """Sort words by falling count. Ties go by the alphabet, so that row order does not matter."""
    return sorted(sorted(counts), key=counts.__getitem__, reverse=True)


class LevelIndex:
    """Finds the level of a cell: that with its spelling, or else the first that is loosely equal.

    A true number has no spelling. So 1 finds the level "01" if there is no "1", but "1" does not.
    """

    def __init__(self, levels: Sequence[str]) -> None:
        self.codes = {level: code for code, level in enumerate(levels)}
        self._codes_by: dict[Callable[[str], str], dict[str, int]] = {}

    def find(self, cell: object, word: str) -> int | None:
        """Return the position of the cell's level, or None if it has none."""
        if word in self.codes:
            return self.codes[word]
        for key in [loose_key] if isinstance(cell, str | Quantity) else [loose_key, canonical]:
            if key not in self._codes_by:
                self._codes_by[key] = {key(w): code for w, code in reversed(self.codes.items())}
            if (code := self._codes_by[key].get(key(word))) is not None:
                return code
        return None

    def encode(self, distinct: DistinctValues, unknown: float) -> Floats:
        """Return each row's code: NaN if the cell is missing, and `unknown` if it has no level."""
        codes = []
        for cell, word in zip(distinct.cells, distinct.words, strict=True):
            code = self.find(cell, word)
            absent = np.nan if word.lower() in MISSING_WORDS else unknown
            codes.append(absent if code is None else code)
        return distinct.per_row(codes)
