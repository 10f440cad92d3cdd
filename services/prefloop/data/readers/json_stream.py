"""A JSON document of any size, parsed by ijson, within the limits on a row."""

import io
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain
from typing import IO, Any

import ijson

from prefloop.data.limits import KIB, MIB, Limits
from prefloop.data.records import WrittenFloat
from prefloop.errors import DataError

DECODER = json.JSONDecoder(parse_float=WrittenFloat, strict=False)

Event = tuple[str, Any]

# ijson refuses NaN, a line break in a string and a comma too many, respells 1e5, and turns half an emoji into "?".
# Exports hold all of these. This matches a stretch that ijson reads rightly, and then the next thing that it does not.
# A string's class is all but quotes, backslashes, controls and surrogates; `re` is a quarter slower if it is negated.
_LIBERTY = re.compile(
    r"""(?P<strict>(?:
        "(?!\\u0000)(?:[ !#-\[\]-\ud7ff\ue000-\U0010ffff]++|(?!\\u[dD][89a-fA-F])\\.)*+"
        | -?[0-9.]{1,99}+(?![0-9.eE]) | [ \t\r\n:\[{a-z]++ | ,(?!\s*+[\]}]) | [\]}](?![\s\ufeff]*+[\[{])
    ){0,1000})(?:
        (?P<scalar>"(?:[^"\\]++|\\.)*+" | NaN | -?Infinity | -?[0-9][0-9.eE+-]*+) | (?P<unfinished>".*)
        | (?P<lacks_comma>[\]}](?=[\s\ufeff]*+[\[{])) | (?P<needless>,(?=\s*+[\]}]) | [^\S \t\r\n] | \ufeff) | .?
    )""",
    re.VERBOSE | re.DOTALL,
)


def _make_strict(match: re.Match[str]) -> str:
    """A scalar passes through ijson as a NUL and its text in hex, for `json` to read on the other side."""
    if scalar := match["scalar"]:
        packed = scalar.encode(errors="surrogatepass").hex()
        return f'{match["strict"]}"\\u0000{packed}"' + "\n" * scalar.count("\n")
    if match["unfinished"] or match["needless"]:
        return match["strict"]
    return match[0] + "," if match["lacks_comma"] else match[0]


class JsonStream:
    def __init__(self, stream: IO[str], limits: Limits) -> None:
        self._limits = limits
        self._line = self._record_line = 1
        self._size = 0
        self._ended = False
        self._events: Iterator[Event] = ijson.basic_parse(ijson.from_iter(self._strict_lines(stream)))

    def top_values(self) -> Iterator[Event]:
        """The first event of each value at the top of the file."""
        next(self._events)
        yield from self.items()
        if not self._ended:
            raise ValueError("this bracket closes nothing")

    def items(self) -> Iterator[Event]:
        """The first event of each item, in an array that has just started."""
        return iter(self._events.__next__, ("end_array", None))

    def members(self) -> Iterator[tuple[str, Event]]:
        """Each key and the first event of its value, in an object that has just started."""
        for _, key in iter(self._events.__next__, ("end_map", None)):
            yield self.value(("string", key)), next(self._events)

    def record(self, event: Event) -> Any:
        """A value that has the limit on a row to itself."""
        self._record_line, self._size = self._line, 0
        return self.value(event)

    def value(self, first: Event) -> Any:
        """The whole value that starts with this event."""
        builder, limits, size = ijson.ObjectBuilder(), self._limits, self._size
        add, containers, nesting, most = builder.event, builder.containers, limits.nesting, limits.row_bytes
        for kind, value in chain([first], self._events):
            if type(value) is str:
                if value and value[0] == "\0":
                    value = DECODER.decode(bytes.fromhex(value[1:]).decode(errors="surrogatepass"))
            elif type(value) is Decimal:
                value = WrittenFloat(f"{value:f}")
            add(kind, value)
            size += len(value) + 1 if type(value) is str else 1
            if not containers or len(containers) > nesting or size > most:
                break
        limits.check_row(size, "the record on line", self._record_line)
        if containers:
            raise limits.too_deep("the record on line", self._record_line)
        self._size = size
        return builder.value

    def invalid(self, error: Exception) -> DataError:
        problem = re.split(r"[.:(\\\n]", str(error).split("error: ", 1)[-1])[0].strip()
        problem = "a number has too many digits" if problem == "Exceeds the limit" else problem
        problem = "the file is cut short" if self._ended else problem[:1].lower() + problem[1:]
        return DataError(f"Line {self._line} is not valid JSON: {problem}. Mend it or export it again.", param="file")

    def _strict_lines(self, stream: IO[str]) -> Iterator[bytes]:
        """The file as one array, a line at a time, since ijson does not say where it is."""
        yield b"["
        rest, more = "", " "
        while more:
            self._limits.check_row(len(rest), "the text on line", self._line)
            more = stream.read(max(64 * KIB, len(rest)))
            text = rest + more if more else rest.rstrip().removesuffix(",")
            end = text.rfind('"') + 1 if more else len(text)  # here nothing but a string can be cut in two
            matches = list(_LIBERTY.finditer(text, 0, end))
            rest = "".join(match["unfinished"] or "" for match in matches) + text[end:]
            strict = io.BytesIO("".join(map(_make_strict, matches)).encode(errors="replace"))
            while line := strict.readline(MIB):  # ijson holds all of a piece's events at once
                yield line
                self._line += line.endswith(b"\n")
        self._ended = True
        yield b'"' if rest else b"]"
