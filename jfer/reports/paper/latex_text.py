"""Any text as ASCII that pdfLaTeX prints with no package."""

import re
import unicodedata

_SYMBOLS = {
    **{special: f"\\{special}" for special in "#$%&_{}"},
    **{bracket: f"{{{bracket}}}" for bracket in "[]*"},  # or a `\\` before would take them
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"},
    **{"–": "--{}", "—": "---{}", "‘": "{`}", "’": "{'}", "“": "{``}", "”": "{''}", "`": "{`}"},  # noqa: RUF001
    **{"−": "$-$", "×": r"$\times$", "±": r"$\pm$", "°": r"$^\circ$", "…": r"\ldots{}"},
    **{"¹": "$^1$", "²": "$^2$", "³": "$^3$", "µ": r"$\mu$", "Δ": r"$\Delta$"},
    **{"ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "œ": r"\oe{}", "Œ": r"\OE{}", "ı": r"\i{}"},  # noqa: RUF001
    **{"ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}"},
}
_ACCENTS = {
    **{"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u"},
    **{"\u0307": ".", "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0323": "d"},
    **{"\u0326": "c", "\u0327": "c", "\u0328": "k"},
}
_ONLY_IN_T1 = {"đ": "dj", "Đ": "DJ", "ð": "dh", "Ð": "DH", "þ": "th", "Þ": "TH"}
_GREEK = re.compile(r"GREEK SMALL LETTER (?!OMICRON)(\w+)")
_LONGEST_WORD = 12


def _in_t1(command: str) -> str:
    return rf"{{\fontencoding{{T1}}\selectfont{command}}}"


def _letter(letter: str) -> str:
    """One character. One that LaTeX's own fonts lack becomes its number, as in `U+4E2D`."""
    if letter in _SYMBOLS:
        return _SYMBOLS[letter]
    if letter.isascii() and letter.isprintable():
        return letter
    if letter in _ONLY_IN_T1:
        return _in_t1(f"\\{_ONLY_IN_T1[letter]}")
    if greek := _GREEK.fullmatch(unicodedata.name(letter, "")):
        name = greek[1].lower().replace("lamda", "lambda")
        if "α" <= letter <= "ω":  # noqa: RUF001
            return f"$\\{name}$"
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if not (marks and base.isascii() and base.isalpha()):
        return f"{{[U+{ord(letter):04X}]}}"
    accents = [_ACCENTS[mark] for mark in marks if mark in _ACCENTS]
    if not accents:
        return base
    accented = f"\\{accents[0]}{{{base}}}"  # these fonts cannot stack two accents
    return _in_t1(accented) if accents[0] == "k" else accented


def _word(word: str) -> str:
    """A word, with places at which a line may break if it is long."""
    parts, unbroken = [], 0
    for letter, after in zip(word, [*word[1:], ""], strict=True):
        printed = _letter(letter)
        parts.append(printed + "{}" * (letter == after == "-"))
        unbroken += _LONGEST_WORD // 2 if "U+" in printed else 1
        is_joint = letter in "_/.,:=" and len(word) > _LONGEST_WORD and not after.isdigit()
        if after and (is_joint or unbroken >= 3 * _LONGEST_WORD // 2):
            parts.append(r"\allowbreak{}")
        if is_joint or letter == "-" or unbroken >= 3 * _LONGEST_WORD // 2:
            unbroken = 0
    return "".join(parts)


def escape(text: str) -> str:
    r"""Text on one line, in which nothing is a command.

    >>> print(escape("Zoë & 50%"))
    Zo\"{e} \& 50\%
    """
    return " ".join(map(_word, unicodedata.normalize("NFC", text).split()))
