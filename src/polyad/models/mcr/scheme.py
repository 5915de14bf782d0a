"""Read a reaction scheme. The text is matched against a small grammar, and never evaluated."""

import re
from dataclasses import dataclass
from typing import NoReturn

from polyad.errors import InputError

LONGEST_SCHEME = 2000
MOST_STEPS = 30
_TERM = re.compile(r"(?:([1-9][0-9]?)[ \t]*)?([^\W\d]\w*[*']*)")
_ARROW = re.compile(r"(<->|<=>|⇌|↔)|-+>|→")
_PLUS = re.compile(r"\+")
_BREAK = re.compile(r"[;\r\n][;\s]*|\Z")
_SPACE = re.compile(r"[^\S\r\n]*")

Side = tuple[tuple[str, int], ...]
"""Species, each with its number of molecules."""


@dataclass(frozen=True)
class Step:
    """One elementary reaction."""

    reactants: Side
    products: Side

    @property
    def order(self) -> int:
        """How many molecules meet."""
        return sum(count for _, count in self.reactants)

    def __str__(self) -> str:
        return " -> ".join(
            " + ".join(name if count == 1 else f"{count} {name}" for name, count in side)
            for side in (self.reactants, self.products)
        )


def parse(text: str) -> tuple[Step, ...]:
    """The steps of a scheme in their order, each reverse step after its forward one."""
    if not isinstance(text, str):
        raise InputError(f"a scheme must be text such as 'A -> B -> C', not {text!r}")
    if len(text) > LONGEST_SCHEME:
        raise InputError(f"a scheme may have at most {LONGEST_SCHEME} characters")
    reader = _Reader(text)
    reader.take(_BREAK)
    while not reader.steps or reader.place < len(text):
        reader.chain()
    if len(reader.steps) > MOST_STEPS:
        raise InputError(f"a scheme may have at most {MOST_STEPS} steps, not {len(reader.steps)}")
    return tuple(reader.steps)


class _Reader:
    def __init__(self, text: str) -> None:
        self.text, self.place = text, 0
        self.steps: list[Step] = []
        self.take(_SPACE)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Pass over a match and the spaces behind it, if there is one here."""
        if found := pattern.match(self.text, self.place):
            space = _SPACE.match(self.text, found.end())
            self.place = space.end() if space else found.end()
        return found

    def chain(self) -> None:
        before, count = self.side(), len(self.steps)
        while arrow := self.take(_ARROW):
            after = self.side()
            self.add(before, after)
            if arrow[1]:
                self.add(after, before)
            before = after
        if count == len(self.steps):
            self.fail("expected '+', '->' or '<->'", self.place)
        if not self.take(_BREAK):
            self.fail("expected '+', '->', '<->', ';' or the end", self.place)

    def side(self) -> tuple[Side, int]:
        start, counts = self.place, dict[str, int]()
        while not counts or self.take(_PLUS):
            if not (term := self.take(_TERM)):
                self.fail("expected a species, such as 'A' or '2 A'", self.place)
            counts[term[2]] = counts.get(term[2], 0) + int(term[1] or 1)
        return tuple(counts.items()), start

    def add(self, before: tuple[Side, int], after: tuple[Side, int]) -> None:
        step = Step(before[0], after[0])
        if step.order > 2:
            self.fail(
                f"a step must be of first or second order, and this is {step.order}", before[1]
            )
        if set(step.reactants) == set(step.products):
            self.fail("this step changes nothing", after[1])
        sides = set(step.reactants), set(step.products)
        if any((set(own.reactants), set(own.products)) == sides for own in self.steps):
            self.fail("this step is already in the scheme", before[1])
        self.steps.append(step)

    def fail(self, cause: str, place: int) -> NoReturn:
        lines = self.text[:place].split("\n")
        line = lines[-1] + self.text[place:].partition("\n")[0].rstrip("\r")
        shown = "".join(own if own.isprintable() else " " for own in line)
        where = (
            f"line {len(lines)}, " * ("\n" in self.text.strip()) + f"column {len(lines[-1]) + 1}"
        )
        raise InputError(
            f"the scheme does not parse at {where}: {cause}\n  {shown}\n  {' ' * len(lines[-1])}^"
        )
