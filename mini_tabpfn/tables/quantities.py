"""Parse one number as people type it: 1.234,5 or (5.0) or EUR 5 or 12 kg.

Price parsers guess the decimal mark of each cell on its own. Here a cell gives its value under
both marks, so that `notation` can decide for the whole column.
"""

import re

SYMBOLS = "$€£¥₹₩₽₺₪฿₫₴₦₱"
CURRENCY_CODES = (
    "USD|EUR|GBP|JPY|CNY|RMB|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RON|RUB|TRY|BRL|MXN|ARS|"
    "CLP|COP|ZAR|NGN|KES|EGP|AED|SAR|ILS|KRW|HKD|TWD|SGD|MYR|THB|IDR|PHP|VND|PKR|UAH"
)
# Only listed currencies may precede a number, or "SKU 12" would be one.
CURRENCY = re.compile(rf"[A-Z]{{0,2}}\$|[{SYMBOLS}]|{CURRENCY_CODES}|Rs\.?|Fr\.|kr\.?")
UNIT_WORD = r"[^\W\d_]{1,12}[23]?\.?"
QUANTITY = re.compile(
    rf"(?P<open>[-+(]?)\s*(?P<currency>{CURRENCY.pattern})?\s*(?P<sign>[-+(]?)\s*"
    r"(?P<digits>[.,]?\d(?:[\d.,]|[\s'\u2019]\d{3})*(?:[eE][-+]?\d+)?)"
    r"(?P<scale>(?:[kKM]|bn|(?(currency)[mB]|(?!)))\b)?\s*(?P<close>[-)]?)\s*"
    rf"(?P<unit>[%‰°{SYMBOLS}]|(?:°|sq\.? )?{UNIT_WORD}(?:/{UNIT_WORD})?)?\s*(?P<end>[-)]?)"
)
DIGITS = {
    ".": re.compile(r"(([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?"),
    ",": re.compile(r"(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?|,\d+)([eE][-+]?\d+)?"),
}
GROUP_SPACE = re.compile(r"[\s'\u2019]")  # the Swiss group thousands with an apostrophe
SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
SCALES = {None: 1, "k": 1e3, "K": 1e3, "m": 1e6, "M": 1e6, "B": 1e9, "bn": 1e9}
SAME_UNIT = {"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "₹": "INR", "¥": "JPY"}
# A column with one unit may have any. Among several, these tell quantities from codes like 12A.
KNOWN_UNIT = re.compile(
    r"[%‰]|°[cf]?|[mµμk]?g|t|lb|oz|[mck]?m[23²³]?|in|inch|ft|yd|mi|mile|[mcd]?l|gal|m?s|sec|min|h|"
    r"hr|hour|day|week|month|year|[kmgt]b|[km]?wh?|hp|[kmg]?hz|km/h|kph|mph|m/s|k?cal|psi|bar|"
    rf"mg/dl|mmol/l|sq\.? ?ft|sqm|{CURRENCY.pattern}"
)


def possible_numbers(word: str) -> tuple[dict[str, float], str] | None:
    """Return a word's value under each decimal mark that fits it, and its unit, or else None.

    For example, "(1,234 kg)" gives ({".": -1234.0, ",": -1.234}, "kg").
    """
    match = QUANTITY.fullmatch(word.replace("\u2212", "-").replace("\u2013", "-"))
    if not match or not (sign := SIGNS.get("".join(match.group("open", "sign", "close", "end")))):
        return None
    digits, factor = GROUP_SPACE.sub("", match["digits"]), sign * SCALES[match["scale"]]
    values = {
        mark: factor * float(digits.replace("." if mark == "," else ",", "").replace(",", "."))
        for mark, pattern in DIGITS.items()
        if pattern.fullmatch(digits)
    }
    units = dict.fromkeys(map(_unit_name, filter(None, match.group("currency", "unit"))))
    return (values, " ".join(units)) if values else None


def _unit_name(unit: str) -> str:
    """Give one name to "€" and "EUR", and to "lb", "LB" and "lbs."."""
    if CURRENCY.fullmatch(unit):
        return SAME_UNIT.get(unit, unit.rstrip("."))
    name = unit.rstrip(".").lower()
    return name.removesuffix("s") if len(name) > 2 and "/" not in name else name
