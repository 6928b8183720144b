"""help() is useful for every public name. The Python reference is made from the same text."""

import doctest
import inspect
import re

import pytest

import beam_tfrec
from beam_tfrec import Dataset, Split, transforms

EXPORTED = {
    name: getattr(module, name) for module in (beam_tfrec, transforms) for name in module.__all__
}
MEMBERS = {
    f"{owner.__name__}.{name}": member
    for owner in (Dataset, Split)
    for name, member in vars(owner).items()
    if not name.startswith("_")
}
PROPERTIES = {name for name, member in MEMBERS.items() if isinstance(member, property)}
PUBLIC = EXPORTED | MEMBERS
CALLED = [name for name in PUBLIC if inspect.isfunction(PUBLIC[name]) or name in transforms.__all__]


def docstring_of(name):
    """Not `inspect.getdoc`, which would accept that of a base class."""
    return inspect.cleandoc(PUBLIC[name].__doc__ or "")


@pytest.mark.parametrize("name", sorted(PUBLIC))
def test_it_starts_with_a_sentence(name):
    assert docstring_of(name).partition("\n")[0].endswith(".")


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - PROPERTIES))
def test_it_has_an_example_in_python(name):
    section = docstring_of(name).partition("\nExamples:\n")[2]
    examples = doctest.DocTestParser().get_examples(section)
    assert examples
    for example in examples:
        compile(example.source, name, "exec")


@pytest.mark.parametrize("name", CALLED)
def test_it_explains_each_argument_and_the_result(name):
    docstring = docstring_of(name)
    section = docstring.partition("\nArgs:\n")[2].partition("\n\n")[0]
    explained = re.findall(r"^    \**(\w+):", section, re.MULTILINE)
    parameters = inspect.signature(PUBLIC[name]).parameters
    assert explained == [parameter for parameter in parameters if parameter != "self"]
    assert "\nReturns:\n" in docstring
