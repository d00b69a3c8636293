"""Puts variables into gaps in a shell script, each quoted to suit where its gap stands.

A shell does not parse what a variable expands to. So if this reading of a script is wrong, a value
may be split into words or left out, but it does not run. The exception is arithmetic, which does
evaluate what it is given: a gap there reads a second variable, set only for a whole number.
"""

import os
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from protocol import limits

NUMBER = b"_NUMBER"  # ends the name of the second variable

_GAP = b"\0"  # no script holds one
_TOKEN = re.compile(
    rb"""
      (?P<here> <<(?P<tabs>-?) [ \t]* (?P<word> (?:'[^'\0]*'|"[^"\0]*"|\\\w|[^\s\0'"\\;&|<>()])+ ))
    | (?<![^\s;&|()]) (?: (?P<comment>\#) | (?P<case>case)(?=\s+\S+\s+in\s) | esac\b )
    | <<< | \$?\(\( | \$[({] | \\[^\0] | \w+ | .
    """,
    re.VERBOSE | re.DOTALL,
)

# A context is named by the token that opened it.
_TOP, _DOCUMENT, _SUM, _GROUP = b"", b"<<", b"((", b"("
_QUOTED = (b'"', _DOCUMENT)
_COMMANDS = (_TOP, b"$(", _GROUP, b"`", b"case")
_CLOSERS = {
    b"'": b"'",
    b'"': b'"',
    b"`": b"`",
    b"#": b"\n",
    b"${": b"}",
    b"$(": b")",
    b"case": b"esac",
    _GROUP: b")",
    _SUM: b")",
}


def quote(word: bytes) -> bytes:
    return os.fsencode(shlex.quote(os.fsdecode(word)))


def weave(texts: Sequence[bytes], variables: Sequence[bytes]) -> bytes:
    """The texts, with a reference to a variable between each two."""
    return _Weaver(variables).read(_GAP.join(texts), _TOP, 0)


class _Document(NamedTuple):
    """A here-document whose text is still to come."""

    word: bytes
    tabs: bytes
    place: int  # of its operator in the output


class _Weaver:
    def __init__(self, variables: Sequence[bytes]) -> None:
        self._variables = iter(variables)

    def read(self, text: bytes, context: bytes, depth: int) -> bytes:
        stack = [context]
        out: list[bytes] = []
        documents: list[_Document] = []
        at = 0
        while match := _TOKEN.match(text, at):
            token, context = match[0], stack[-1]
            literal = context in (b"'", b"#")
            opens_document = match["here"] and context in _COMMANDS and depth < limits.SHELL_NESTING
            if literal or (match["here"] and not opens_document):
                token = token[:1]
            at += len(token)
            out.append(self._reference(stack) if token == _GAP else token)
            if opens_document:
                documents.append(_Document(match["word"], match["tabs"], len(out) - 1))
            elif token == _CLOSERS.get(context):
                stack.pop()
            elif not literal:
                stack += _opened(token, match, stack)
            if token == b"\n" and stack[-1] in _COMMANDS:
                for document in documents:
                    at = self._document(document, text, at, out, depth)
                documents.clear()
        return b"".join(out)

    def _reference(self, stack: list[bytes]) -> bytes:
        name = next(self._variables)
        for context in reversed(stack[-limits.SHELL_NESTING :]):
            if context == _SUM:
                return b"${%s%s?is not a whole number}" % (name, NUMBER)
            if context in (b"$(", b"`"):
                break
        if stack[-1] in _QUOTED:
            return b"${%s}" % name
        return (b"'\"${%s}\"'" if stack[-1] == b"'" else b'"${%s}"') % name

    def _document(
        self, document: _Document, text: bytes, at: int, out: list[bytes], depth: int
    ) -> int:
        """Copy a here-document that begins at `at`, and return where it ends."""
        delimiter = re.sub(rb"['\"\\]", b"", document.word)
        indent = rb"\t*" if document.tabs else b""
        end = re.compile(b"^%s%s$" % (indent, re.escape(delimiter)), re.MULTILINE).search(text, at)
        body, closing = (text[at : end.start()], end[0]) if end else (text[at:], b"")
        stop = min(at + len(body) + len(closing) + 1, len(text))
        if _GAP not in body:
            out.append(text[at:stop])
            return stop
        if delimiter != document.word:
            # Nothing expands under a quoted delimiter, so escape the text and use a bare one.
            body, closing = re.sub(rb"[\\$`]", rb"\\\g<0>", body), b"LENDGRID_END"
            while closing in body:
                closing += closing
            out[document.place] = b"<<" + document.tabs + closing
        out.append(self.read(body, _DOCUMENT, depth + 1) + closing + b"\n")
        return stop


def _opened(token: bytes, match: re.Match[bytes], stack: list[bytes]) -> list[bytes]:
    """The contexts that a token opens."""
    context = stack[-1]
    if token == b"$((" or (token == _SUM and context in _COMMANDS):
        return [_SUM, _SUM]  # one for each parenthesis
    if token in (b"$(", b"${", b"`"):
        return [token]
    if context == _SUM and token in (_GROUP, _SUM):
        return [_SUM] * len(token)
    if context == b"${" and token == b"'" and stack[-2] in _QUOTED:
        return []
    if context not in _QUOTED and token in (b"'", b'"'):
        return [token]
    if context in _COMMANDS and (token == _GROUP or match["comment"] or match["case"]):
        return [token]
    return []
