"""How messages are framed, in both directions, and how the process ends."""

import re
from collections.abc import Callable

from ...errors import INVALID_REQUEST, PARSE_ERROR
from ...protocol.raw import dig
from ..traffic.events import NOT_JSON, Event, parse
from ..traffic.fields import holding
from ..traffic.transcript import Transcript
from .base import LINES, PROCESS, Area, Findings

transport = Area("transport", page="transports")
process = Area("process", page="transports", on=PROCESS)

_SURROGATE = re.compile("[\ud800-\udfff]")
_PIECE_OF_MESSAGE = re.compile(rb'\s*(?:[{"].*)?"jsonrpc"\s*:')


def _lines(t: Transcript, is_bad: Callable[[Event], object], fault: str) -> Findings:
    yield from ((event, fault) for event in t.flawed if is_bad(event))
    yield from ((event, None) for event in t.received)


def _is_text(event: Event) -> bool:
    return bool(event.line.strip()) and parse(event.line)[0] is NOT_JSON


@transport.rule("must", on=LINES)
def clean_stdout(t: Transcript) -> Findings:
    """Stdout carries no banners or logs. Write them to stderr, and check what libraries and
    child processes print."""
    return _lines(
        t, lambda e: _is_text(e) and not _PIECE_OF_MESSAGE.match(e.line), "This line is not JSON."
    )


@transport.rule("must", on=LINES)
def one_message_per_line(t: Transcript) -> Findings:
    """Each line is one whole message. Serialize without indentation, add one newline, and let
    only one writer use stdout at a time."""
    return _lines(
        t, lambda e: _is_text(e) and _PIECE_OF_MESSAGE.match(e.line), "This is not one JSON value."
    )


@transport.rule("must")
def only_messages(t: Transcript) -> Findings:
    """All JSON sent is a request, a notification or a response. Send structured logs to stderr."""

    def is_other(event: Event) -> bool:
        value = parse(event.line)[0]
        return event.form == "junk" and value is not NOT_JSON and type(value) is not list

    return _lines(t, is_other, "This is JSON, but not a JSON-RPC message.")


@transport.rule("must")
def no_batches(t: Transcript) -> Findings:
    """Messages are never sent in an array. ACP has no batches: send each by itself."""
    return _lines(t, lambda e: type(parse(e.line)[0]) is list, "This is an array.")


@transport.rule("must")
def utf8(t: Transcript) -> Findings:
    """Output is UTF-8. Set the encoding of stdout, whatever the locale, and never cut bytes."""
    return _lines(
        t, lambda e: e.line.decode(errors="replace").encode() != e.line, "This is not UTF-8."
    )


@transport.rule("should", on=LINES)
def no_byte_order_mark(t: Transcript) -> Findings:
    """No line starts with a byte order mark. Choose the UTF-8 encoder that writes none."""
    return _lines(t, lambda e: e.line.startswith(b"\xef\xbb\xbf"), "A byte order mark comes first.")


@transport.rule("should", on=LINES)
def no_blank_lines(t: Transcript) -> Findings:
    """No blank lines are written. End each message with exactly one newline."""
    return _lines(t, lambda e: not e.line.strip(), "This line is blank.")


@transport.rule("should")
def whole_characters(t: Transcript) -> Findings:
    """No string holds half of a surrogate pair. Cut text between characters, not UTF-16 units:
    many JSON parsers refuse the half."""

    def has_half(event: Event) -> object:
        unpaired = re.sub(rb"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..", b"", event.line)
        return event.form != "junk" and re.search(rb"(?i)\\ud[89a-f]", unpaired)

    for event, fault in _lines(t, has_half, "A string has a lone surrogate."):
        yield event, fault and holding(event.message, _SURROGATE.search, fault)


transport.observes(
    "must",
    "final-newline",
    "The last message ends with a newline too. Write the newline after a message, not before the"
    " next: a client cannot use a line until it ends.",
    on=LINES,
)
transport.answers(
    "must",
    "split-input",
    "A message that arrives in pieces, cut inside a character, is understood. Gather bytes up to"
    " the newline before decoding them.",
    on=LINES,
)
transport.answers(
    "must",
    "joined-input",
    "Messages that arrive in one read are all handled. Split what you read at every newline.",
    on=LINES,
)
transport.answers(
    "must",
    "unicode-input",
    "A raw U+2028 or U+0085 in a string does not end the line. Split on the newline byte alone.",
)
transport.answers(
    "should",
    "large-input",
    "A 2 MiB message is handled. Raise the line reader's limit: one screenshot is this large.",
)
transport.answers(
    "should",
    "slow-reader",
    "Nothing is lost while the client is slow to read. Wait when the pipe is full, and finish"
    " partial writes.",
    on=LINES,
)
transport.answers(
    "note",
    "crlf-input",
    "A line that ends in CRLF is understood. To JSON the carriage return is only white space.",
    on=LINES,
)
transport.answers(
    "note",
    "blank-input",
    "The agent carries on after a blank line. Skip it, as the official SDKs do.",
    on=LINES,
)
transport.answers(
    "should",
    "survives-bad-json",
    "The agent carries on after a line that is not JSON. Catch the parse error for each line.",
    on=LINES,
)
transport.answers(
    "should",
    "survives-non-message",
    "The agent carries on after JSON that is not a message. Check for an object before reading"
    " its members.",
    on=LINES,
)


def _reaction(t: Transcript, is_input: Callable[[object], bool], code: int) -> Findings:
    """Judge the answer to a malformed line, provided that the agent has read past that line."""
    answered = max((call.request.index for call in t.sent if call.response), default=-1)
    refused = max((e.index for e in t.strays if dig(e.message, "error.code") == code), default=-1)
    for sent in t.malformed_sent:
        if sent.index < answered and sent.line.strip() and is_input(parse(sent.line)[0]):
            yield sent, refused < sent.index and f"No error {code} with a null id followed."


@transport.rule("note", on=LINES, page="error")
def parse_error(t: Transcript) -> Findings:
    """A line that is not JSON gets -32700. Answer it with a null id, so the client can tell."""
    return _reaction(t, lambda value: value is NOT_JSON, PARSE_ERROR)


@transport.rule("should", on=LINES, only=2)
def batch_refused(t: Transcript) -> Findings:
    """An array gets a single -32600. Answer it with a null id, and run none of its members."""
    return _reaction(t, lambda value: type(value) is list, INVALID_REQUEST)


process.observes(
    "must",
    "stays-up",
    "The process lives as long as its input is open and valid. See the end of its stderr in the"
    " evidence, and turn that failure into an error response.",
)
process.observes(
    "should",
    "exits-on-end-of-input",
    "The process exits when its stdin closes. That is the only shutdown signal in the protocol.",
)
process.observes(
    "should",
    "exits-during-turn",
    "The process exits when its stdin closes in mid-turn. Abort running work: nobody is left to"
    " read it.",
)
process.observes(
    "note",
    "exit-status",
    "A normal shutdown has exit status 0. Clients report any other as a crash.",
)
process.observes(
    "should",
    "no-leftovers",
    "No process outlives the agent. Stop MCP servers, shells and helpers before exiting.",
)
