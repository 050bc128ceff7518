"""Makes users' text safe to print, in the same way as common/base/text.h."""

import re
import traceback

# Controls, line separators, overrides of direction, and the surrogates that stand for bad UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def _escape_match(match: re.Match[str]) -> str:
    r"""A control character's bytes as \xNN, or any other character as \uXXXX."""
    if match[0] < "\xa0":
        return "".join(f"\\x{byte:02X}" for byte in match[0].encode())
    return f"\\u{ord(match[0]):04X}"


def escape(text: str) -> str:
    """The text as one line that cannot control a terminal. Escaping it again changes nothing."""
    return _UNPRINTABLE.sub(_escape_match, text)


def escape_lines(text: str) -> str:
    """As `escape`, for a text that may hold a traceback.

    It keeps the lines, and indents the later ones so that none passes for a message of its own.
    """
    return re.sub(r"\n(?! )", "\n  ", "\n".join(map(escape, text.split("\n"))))


def printable_cause(error: BaseException) -> BaseException:
    """The cause for `raise ... from`, which Python prints as it is.

    That is `error` or, if its traceback needs escapes, an exception with the escaped traceback.
    """
    text = "".join(traceback.format_exception(error)).rstrip()
    if _UNPRINTABLE.search(text.replace("\n", "")):
        return Exception(escape_lines(f"\n{text}"))
    return error
