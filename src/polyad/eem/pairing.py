"""Which file belongs to which sample."""

import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase

from polyad.eem.sources import SUFFIXES
from polyad.errors import InputError
from polyad.labels import listed

# What software and people add to a sample's name to tell its files apart.
_KIND = re.compile(
    r"(?:PEM|SEM|SYM|BEM|ABS)$"
    r"|(?i: - (?:sample - blank )?(?:waterfall plot|abs spectra|processed graph).*"
    r"|[-_ .](?:abs|absorbance|uv|uv-?vis|eem|blank)$|^(?:abs|eem|blank)[-_ ])"
)
_KIND_FOLDER = re.compile(r"eems?|abs|absor\w+|uv\S*|fluo\w*")


def key(name: str) -> str:
    """A name without its folder, file type, letter case, or a word for the kind of file."""
    name = name.rpartition("/")[2].strip()
    if name.lower().endswith(SUFFIXES):
        name = name.rpartition(".")[0]
    return _KIND.sub("", name).strip(" _-").casefold()


def matches(name: str, pattern: str) -> bool:
    """Whether a name, with its folders or without, is the given one or fits it as a pattern."""
    parts, pattern = name.casefold().split("/"), pattern.casefold()
    tails = ("/".join(parts[i:]) for i in range(len(parts)))
    return any(own == pattern or fnmatchcase(own, pattern) for own in tails)


def partners(samples: Sequence[str], offered: Sequence[str]) -> list[list[int]]:
    """For each sample, the positions of the offered names that match it best."""
    found: list[list[int]] = [[] for _ in samples]
    for form in (str, _with_folder, key):
        by_form = defaultdict(list)
        for i, name in enumerate(offered):
            by_form[form(name)].append(i)
        # A looser match must not hand one sample what plainly belongs to another.
        taken = {i for own in found for i in own}
        for own, name in zip(found, samples):
            own += [] if own else [i for i in by_form[form(name)] if i not in taken]
    return found


def pair(samples: Sequence[str], offered: Sequence[str], what: str, advice: str) -> list[int]:
    """For each sample, the position of the one offered name that is its own."""
    found = partners(samples, offered)
    if lacking := [repr(name) for name, own in zip(samples, found) if not own]:
        raise InputError(
            f"there is no {what} for {listed(lacking)}, only for "
            f"{listed([repr(name) for name in offered], 5) or 'no sample'}; {advice}"
        )
    owners: dict[int, str] = {}
    for name, own in zip(samples, found):
        if len(own) > 1:
            names = listed([repr(offered[i]) for i in own])
            raise InputError(f"the {what} of {name!r} could be any of {names}; keep one")
        if (other := owners.setdefault(own[0], name)) != name:
            raise InputError(
                f"the {what} {offered[own[0]]!r} could belong to {other!r} or to {name!r}; "
                "give each its own, under its full name"
            )
    return [own[0] for own in found]


def _with_folder(name: str) -> str:
    folders = [own for own in name.casefold().split("/")[:-1] if not _KIND_FOLDER.fullmatch(own)]
    return "/".join([*folders[-1:], key(name)])
