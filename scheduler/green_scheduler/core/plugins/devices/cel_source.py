"""Reads a selector's text before it is compiled: what it reads of a device, and how much work it may be.

It also rewrites the few things that the CEL library would do otherwise than Kubernetes. The library shows no
syntax tree, so this goes by patterns, in a copy of the text whose strings and comments are blanked out.

The main rewrite is for `device.attributes` and `device.capacity`. Looking up an unknown domain in them gives
an empty map, although that domain is not `in` them. No map that we can pass behaves so. So each lookup goes
to a second variable, `_padded`, which has an empty map for each domain that the expression names.
"""

import re
from collections.abc import Iterator

_MAX_ITERATIONS = 10_000  # The library gives up after so many in one evaluation.
_USUAL_LENGTH = 16  # of a list or a map that is not written out
_SLOW_CALL_FACTOR = 10  # Those that parse an address or a URL, or `find`, cost so many other calls.
_PATTERN_SIZE_PER_CALL = 5
_UNICODE_CLASS_SIZE = 2000  # such as \pL, which is any letter
_MAX_REPEATS = 1000  # RE2 refuses more.

_STRING = (
    r"""\b[bB]?[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")"""
    r"""|'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
)
_STRING_OR_COMMENT = re.compile(f"{_STRING}|//[^\n]*", re.DOTALL)
_DEVICE = re.compile(r"(?<![\w.])\.?device\b")
_DRIVER = re.compile(r"\.?device\.driver\b")
_FIELD = r"\s*\.\??\s*(\w+)\b(?!\s*\()"
_KEY = rf"""(?:\s*\[\??\s*(' *')\s*\]|{_FIELD})"""
_LOOKUP = re.compile(rf"\.?device(?=\.(attributes|capacity){_KEY}(?:{_KEY})?)")
_CALL = re.compile(
    r"(\.\s*(?:indexOf|lastIndexOf|validate|unwrapOpt|transformMap(?:Entry)?)|\bformat\.named|\boptional\.unwrap)\s*\("
)
_LOOP = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|map|filter|sortBy|transform\w+|distinct)\s*\(")
_SLOW_CALL = re.compile(
    r"\b(?:find|findAll|ip|isIP|cidr|isCIDR|contains(?:IP|CIDR)|url|isURL|get[A-Z]\w+)\s*\("
)
_SEARCH = re.compile(r"\b(?:matches|find|findAll)\s*\(")
_PATTERN_TOKEN = re.compile(
    r"(?P<unicode>\\[pP](?:\{\^?\w+\}|\w))|\{(?:\d+,)?(?P<count>\d{1,9}),?\}|.", re.DOTALL
)
_UNWRAPPED = ".filter(each, each.hasValue()).map(each, each.value())"
# A version is an error there, but the bytes that stand for it would not be.
_NEEDS_PLAIN_VALUE = re.compile(r"\s*(==\s*['\d]|\.size\s*\()")

_Edit = tuple[int, int, str]  # start, end and new text


class Source:
    def __init__(self, expression: str) -> None:
        skeleton = _STRING_OR_COMMENT.sub(_blank, expression)
        self.work = _work(skeleton, expression)
        self.domains: set[str] = set()  # those that it looks up by name
        # The `attributes` and the `capacity` that it reads, by their full names. None if it may read any.
        self.reads: list[tuple[str, str]] | None = []
        edits = list(_calls(skeleton))
        for use in _DEVICE.finditer(skeleton):
            lookup = _LOOKUP.match(skeleton, use.start())
            domain, name = (_key(expression, lookup, 2), _key(expression, lookup, 4)) if lookup else ("", "")
            if domain:
                self.domains.add(domain)
                edits.append((*use.span(), "_padded"))
            if not (lookup and domain and name):
                self.reads = self.reads if _DRIVER.match(skeleton, use.start()) else None
                continue
            if self.reads is not None:
                self.reads.append((lookup[1], f"{domain}/{name}"))
            end = max(lookup.end(5), skeleton.find("]", lookup.end(4)) + 1 if lookup[4] else 0)
            if _NEEDS_PLAIN_VALUE.match(skeleton, end) and "?" not in skeleton[use.end() : end]:
                edits.append((end, end, "._plain()"))
        for start, end, text in sorted(edits, reverse=True):
            expression = expression[:start] + text + expression[end:]
        self.text = expression


def _work(skeleton: str, expression: str) -> int:
    """A high estimate of one evaluation, in units of about 10 µs. Most of it is for calls inside loops."""
    depth, calls = _loop_depth(skeleton), skeleton.count("(") - len(_LOOP.findall(skeleton))
    calls += _SLOW_CALL_FACTOR * len(_SLOW_CALL.findall(skeleton))
    if searches := len(_SEARCH.findall(skeleton)):
        # The library compiles a regular expression anew at each call. Any of the strings could be that one.
        size = max(map(_pattern_size, _STRING_OR_COMMENT.findall(expression)), default=0)
        calls += searches * (size // _PATTERN_SIZE_PER_CALL)
    length = max(_USUAL_LENGTH, skeleton.count(",") // max(depth, 1))
    iterations: int = _MAX_ITERATIONS if "lists.range" in skeleton else min(length**depth, _MAX_ITERATIONS)
    return 3 + iterations * (1 + calls + len(skeleton) // 500) // 4


def _pattern_size(pattern: str) -> int:
    """About how many instructions a regular expression compiles to. `x{9}` takes nine copies of `x`."""
    groups, last = [0], 0  # the size of each group that is open, and of the part that a count would repeat
    for token in _PATTERN_TOKEN.finditer(pattern):
        if token["count"]:
            groups[-1] += last * (count := min(int(token["count"]), _MAX_REPEATS)) - last
            last *= count
        elif token[0] in ("(", "["):
            groups.append(0)
        else:
            is_end = token[0] in (")", "]") and len(groups) > 1
            last = groups.pop() if is_end else _UNICODE_CLASS_SIZE if token["unicode"] else 1
            groups[-1] += last
    return sum(groups)


def _blank(match: re.Match[str]) -> str:
    text = match[0]
    return " " * len(text) if text.startswith("//") else f"'{' ' * (len(text) - 2)}'"


def _key(expression: str, lookup: re.Match[str], group: int) -> str:
    """The key in `['key']` or `.key`. It is empty if there is none, or if it is not written plainly."""
    if not lookup[group]:
        return lookup[group + 1] or ""
    literal = expression[slice(*lookup.span(group))]
    return literal[1:-1] if re.fullmatch(r"""['"][\w.-]+['"]""", literal) else ""


def _calls(skeleton: str) -> Iterator[_Edit]:
    """Edits for the calls that `cel_functions` cannot serve as they stand."""
    for call in _CALL.finditer(skeleton):
        name, end = call[1].lstrip(".").strip(), _closing(skeleton, call.end())
        if name in ("indexOf", "lastIndexOf"):
            yield *call.span(1), f"._{name}"
        elif name == "unwrapOpt":
            yield call.start(), end, _UNWRAPPED
        elif name == "optional.unwrap":
            yield *call.span(1), ""
            yield end, end, _UNWRAPPED
        elif name.startswith("transformMap"):  # The library parses these, but cannot run them.
            yield *call.span(1), ".transformList"
            if name == "transformMap":
                key = skeleton[call.end() : end].partition(",")[0]
                start = _last_argument(skeleton, call.end(), end)
                yield start, start, f"{{{key}: ("
                yield end - 1, end, ")})._merged()"
            else:
                yield end, end, "._merged()"
        else:
            yield end, end, "[?0]"


def _closing(skeleton: str, start: int) -> int:
    """The position after the parenthesis that closes the one just before `start`."""
    depth = 1
    for match in re.compile("[()]").finditer(skeleton, start):
        if not (depth := depth + (1 if match[0] == "(" else -1)):
            return match.end()
    return len(skeleton)


def _last_argument(skeleton: str, start: int, end: int) -> int:
    """Where the last of the arguments between these positions begins."""
    depth, last = 0, start
    for position in range(start, end):
        depth += (skeleton[position] in "([{") - (skeleton[position] in ")]}")
        last = position + 1 if skeleton[position] == "," and not depth else last
    return last


def _loop_depth(skeleton: str) -> int:
    ends: list[int] = []
    deepest = 0
    for loop in _LOOP.finditer(skeleton):
        ends = [*(end for end in ends if end > loop.start()), _closing(skeleton, loop.end())]
        deepest = max(deepest, len(ends))
    return deepest
