"""The words that people use for splits. Every guess at a split from a name is made here."""

import re
from typing import NamedTuple

_USUAL_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout"), "test"),
}
FLAGS = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}
# Beside a split word, these say nothing about which images are meant.
_FILLERS = re.compile(
    r"(data)?sets?|data|splits?|partial|obj|dir|folder|files|v|part|images?|imgs?|photos|pics"
    r"|jpe?g|png|tiff?|masks?|labels?|annotations?|gt"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")
_JOINED = re.compile(r"(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?)((?:data)?set|data|images)")
_NUMBERED_IN_A_SPLIT = re.compile(r"([A-Z]?[a-z]+|[A-Z]+)[A-Z]?[_\- .]?\d")
_ITEM_OF_A_LIST = re.compile(r"^\w[.)] ")


class NamedSplit(NamedTuple):
    """A split word that was found in a name, and the rest of that name."""

    word: str
    """The split word as the name spells it, in lower case."""
    rest: str
    """What else the name says: "cars" for cars_train, "A" for trainA, nothing for test_set."""


def is_split_word(text: str) -> bool:
    return text in _USUAL_NAMES


def usual_name(split: str | None) -> str | None:
    """Which of train, validation and test a split is, however it is spelled."""
    named = split_in(split or "")
    return named and _USUAL_NAMES[named.word]


def words_in(name: str) -> list[str]:
    """The words of a name, which end at separators, digits and changes of case."""
    return _WORD.findall(name)


def split_in(name: str) -> NamedSplit | None:
    """The split that a name mentions, if any.

    Of several split words the last counts, since a dataset's own name comes first.
    """
    words: list[str] = []
    for word in words_in(_ITEM_OF_A_LIST.sub("", name)):
        joined = _JOINED.fullmatch(word.lower())
        words += joined.groups() if joined else [word]
    places = [index for index, word in enumerate(words) if is_split_word(word.lower())]
    if not places:
        return None
    last = places[-1]
    if [word.lower() for word in words[last - 1 : last + 1]] == ["test", "dev"]:
        return split_in("_".join([*words[:last], *words[last + 1 :]]))
    if last - 1 in places and words[last - 1].lower() != words[last].lower():
        # train_val and train_test name two splits together.
        return None
    rest = (
        word
        for index, word in enumerate(words)
        if index != last and not _FILLERS.fullmatch(word.lower())
    )
    return NamedSplit(words[last].lower(), "_".join(rest))


def split_of_folder(name: str) -> str | None:
    """The split of a folder whose name says nothing else, such as Train2017 or test_set."""
    named = split_in(name)
    if not named or named.rest:
        return None
    is_bare = is_split_word(name.lower().rstrip("0123456789_-"))
    return name.lower().replace("-", "_") if is_bare else short_name(named.word)


def short_name(word: str) -> str:
    """The split of a word that is only a part of a name: training_set holds train."""
    return {"training": "train", "testing": "test", "evaluation": "test"}.get(word, word)


def split_of_file(name: str) -> str | None:
    """The split of a file whose name is a split and then a number, as testA_12.png is."""
    found = _NUMBERED_IN_A_SPLIT.match(name)
    return short_name(found[1].lower()) if found and is_split_word(found[1].lower()) else None


def splits_of_flag(column: str) -> tuple[str, str] | None:
    """What no and yes mean in a column such as is_test or is_training_image."""
    named = split_in(column)
    if not named or named.rest.lower() not in ("is", "in", "for"):
        return None
    split = _USUAL_NAMES[named.word]
    return ("test", "train") if split == "train" else ("train", split)
