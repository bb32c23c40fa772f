"""Labels that are classes: their list, each row's place in it, and each bag's shares."""

from collections.abc import Iterable
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from fastagg._bags import Bags
from fastagg._utils.errors import InputError, listed, quoted
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._utils.validation import as_codes

Classes: TypeAlias = tuple[Any, ...]
MOST_CLASSES = 200


def as_classes(classes: Any) -> Classes:
    """A caller's list, in its order, as Python's own texts and numbers."""
    if isinstance(classes, str | bytes | set | frozenset) or not isinstance(classes, Iterable):
        raise InputError(f'`classes` is {quoted(classes)}. Give a list of the classes, or "auto".')
    found = tuple(each.item() if isinstance(each, np.generic) else each for each in classes)
    for each in found:
        if not (isinstance(each, str) or (isinstance(each, Real) and abs(float(each)) < np.inf)):
            raise InputError(f"a class cannot be {each!r}. Name classes by texts or numbers.")
    if not 2 <= len(found) <= MOST_CLASSES:
        raise InputError(
            f"a label takes 2 to {MOST_CLASSES} `classes`, and this has {len(found):,}. Check that "
            "it is the label; list classes that no row has, or merge rare ones."
        )
    if repeated := [each for place, each in enumerate(found) if each in found[:place]]:
        raise InputError(f"`classes` has {listed(repeated)} more than once. List each class once.")
    return found


def is_auto(classes: Any, is_private: bool = False) -> bool:
    """Whether the classes are to be found in the labels, which privacy forbids."""
    asked = isinstance(classes, str) and classes == "auto"
    if asked and is_private:
        raise InputError(
            "under privacy the classes cannot be found in the labels, since one row could add to "
            "the list. List them in `classes=`."
        )
    return asked


def looks_like_classes(y: Any) -> bool:
    """Whether `y` is a column of more than two texts, of which some are no numbers."""
    kind = getattr(getattr(y, "dtype", None), "kind", "O")
    values = np.asarray(y, object).ravel() if kind in "OUT" else np.empty(0)
    if not len(values) or not isinstance(values[0], str):
        return False
    texts = {value for value in values if isinstance(value, str)}
    return len(texts) > 2 and 2 * sum(map(_is_numeral, texts)) < len(texts)


def _is_numeral(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def class_codes(y: Any, classes: Any, is_private: bool = False) -> tuple[Classes, IndexArray]:
    """The classes, sorted if they are "auto", and each row's place among them."""
    is_found = is_auto(classes, is_private)
    keys, codes = as_codes(y, "y")
    values = keys.tolist()
    if values and values[-1] is None:
        row = int(np.argmax(codes == len(values) - 1))
        raise InputError(f"y is missing in row {row}. Give every row a class, or drop it.")
    classes = as_classes(values if is_found else classes)
    places = {each: place for place, each in enumerate(classes)}
    found = np.array([places.get(value, -1) for value in values], np.int64)[codes]
    if (found < 0).any():
        row = int(found.argmin())
        raise InputError(
            f"y is {values[codes[row]]!r} in row {row}, which is none of {list(classes)[:8]}. "
            "Correct it, or add it to `classes=`."
        )
    return classes, found


def class_counts(codes: IndexArray, n_classes: int, bags: Bags) -> IndexArray:
    """How many rows of each class each bag has, (n_bags, n_classes)."""
    cells = np.bincount(bags.ids * n_classes + codes, minlength=bags.n_bags * n_classes)
    return cells.reshape(bags.n_bags, n_classes)


def one_hot(codes: IndexArray, n_classes: int) -> FloatArray:
    return np.eye(n_classes)[codes]
