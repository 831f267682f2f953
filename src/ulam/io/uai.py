"""The UAI inference competitions' model and evidence files, to plain arrays."""

import math
import re
from itertools import islice
from pathlib import Path

import numpy as np

from ulam.core.errors import InputError
from ulam.io.tables import text_of

_LARGEST_FILE = 1 << 28  # bytes
_COMMENT = re.compile(r"#.*")


class _Words:
    """A file's words, taken in turn. A fault names its line."""

    def __init__(self, path: Path) -> None:
        self._text = _COMMENT.sub("", text_of(path, _LARGEST_FILE))
        self._path, self.all, self.next = path, self._text.split(), 0

    @property
    def left(self) -> int:
        return len(self.all) - self.next

    def fault(self, message: str, word: int | None = None) -> InputError:
        """By default, at the word that was taken last."""
        found = next(
            islice(re.finditer(r"\S+", self._text), max(0, self.next - 1) if word is None else word, None), None
        )
        line = self._text.count("\n", 0, found.start() if found else 0) + 1
        return InputError(f"{self._path}, line {line}: {message}.")

    def take(self, what: str, count: int = 1) -> list[str]:
        if count > self.left:
            missing = f"after {self.left:,} of the {count:,} numbers of" if self.left else "before"
            raise self.fault(f"the file ends {missing} {what}", max(0, len(self.all) - 1))
        self.next += count
        return self.all[self.next - count : self.next]

    def whole(self, what: str, least: int = 0, most: float = math.inf) -> int:
        (word,) = self.take(what)
        if not (word.isdecimal() and len(word) < 19 and least <= int(word) <= most):
            reach = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
            raise self.fault(f"{what} must be a whole number {reach}, but is {word!r:.30}")
        return int(word)

    def weights(self, what: str, count: int) -> np.ndarray:
        words = self.take(what, count)
        try:
            weights = np.array(words, float)
        except ValueError:
            weights = np.array(list(map(_number, words)))
        if not 0 <= weights.min() <= weights.max() < np.inf:
            k = int(np.argmin((weights >= 0) & (weights < np.inf)))
            hint = " (with a decimal point, not a comma)" if "," in words[k] else " (not logs)" * (words[k][0] == "-")
            message = f"{what} must hold finite weights of at least 0{hint}, but has {words[k]!r:.30}"
            raise self.fault(message, self.next - count + k)
        return weights

    def finish(self, what: str) -> None:
        if self.left:
            raise self.fault(
                f"the file should end after {what}, but goes on with {self.all[self.next]!r:.30}", self.next
            )


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan


def read_model(path: Path, most_entries: int) -> tuple[list[int], list[tuple[list[int], np.ndarray]]]:
    """The variables' sizes, and each factor's scope and table of logs."""
    words = _Words(path)
    if (kind := words.take("the word MARKOV or BAYES")[0]).upper() not in ("MARKOV", "BAYES"):
        raise words.fault(f"a UAI model must begin with MARKOV or BAYES, but this begins with {kind!r:.30}")
    count = words.whole("the number of variables", 1)
    sizes = [words.whole(f"the size of variable {k}", 1, most_entries // count) for k in range(count)]
    scopes, room = [], most_entries
    for k in range(words.whole("the number of factors")):
        order = words.whole(f"the number of variables of factor {k}", 0, min(count, 60))
        scopes.append(scope := [words.whole(f"a variable of factor {k}", 0, count - 1) for _ in range(order)])
        if len(set(scope)) < order:
            raise words.fault(f"the variables of factor {k} must differ, but are {scope}")
        if (room := room - (entries := math.prod(sizes[variable] for variable in scope))) < 0:
            raise words.fault(
                f"the table of factor {k} would have {entries:,} entries, and all tables together may have at most "
                f"{most_entries:,}"
            )
    factors = []
    for k, scope in enumerate(scopes):
        shape = [sizes[variable] for variable in scope]
        if (entries := words.whole(f"the length of the table of factor {k}")) != math.prod(shape):
            raise words.fault(
                f"the table of factor {k} must have {math.prod(shape):,} entries, as its variables {scope} have sizes "
                f"{shape}, but is said to have {entries:,}"
            )
        with np.errstate(divide="ignore"):
            factors.append((scope, np.log(words.weights(f"the table of factor {k}", entries)).reshape(shape)))
    words.finish(f"the tables of its {len(scopes)} factors")
    return sizes, factors


def read_evidence(path: Path, sizes: np.ndarray) -> dict[int, int]:
    """A count, then pairs. The files of 2010 and before have a count of samples in front, which must be 1."""
    words, evidence = _Words(path), dict[int, int]()
    if len(words.all) % 2 == 0 and words.all[:1] == ["1"] and words.all[1] == str(len(words.all) // 2 - 1):
        words.take("the number of samples")
    count = words.whole("the number of observed variables")
    for _ in range(count):
        variable = words.whole("an observed variable", 0, len(sizes) - 1)
        value = words.whole(f"the value of variable {variable}", 0, sizes[variable] - 1)
        if evidence.setdefault(variable, value) != value:
            raise words.fault(f"variable {variable} is given both the values {evidence[variable]} and {value}")
    words.finish(f"one sample of {count} observed variables")
    return evidence
