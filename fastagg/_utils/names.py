"""Finding columns by the names that users give them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count

from fastagg._utils.errors import InputError, choose_from, listed, quoted, warn


def require_distinct(names: Iterable[str]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise InputError(f"two columns are called {quoted(name)}. Rename one of them.")


def told_apart(names: list[str]) -> list[str]:
    """Number each use of a repeated name, so that the name alone stands for neither."""
    if not (repeated := [name for name, times in Counter(names).items() if times > 1]):
        return names
    taken, numbered = set(names), []
    for name in names:
        if name in repeated:
            name = next(each for n in count(1) if (each := f"{name} ({n})") not in taken)
            taken.add(name)
        numbered.append(name)
    renamed = [new for old, new in zip(names, numbered, strict=True) if new != old]
    warn("repeated-names", f"repeated column names are told apart as {listed(renamed)}.")
    return numbered


def _columns_like(name: object, columns: Sequence[str]) -> list[str]:
    if str(name) in columns:
        return [str(name)]
    return [each for each in columns if plain_name(each) == plain_name(str(name))]


def columns_among(names: Iterable[str], columns: Sequence[str]) -> set[str]:
    """Like `find_columns`, but it passes over a name that is not there."""
    found: set[str] = set()
    for name in names:
        whole = _columns_like(name, columns)
        found.update(
            whole, *(_columns_like(each, columns) for each in name.split(",") if not whole)
        )
    return found


def find_column(name: object, columns: Sequence[str], role: str) -> str:
    """The column called `name`, or else the one that differs only in case or outer spaces."""
    alike = _columns_like(name, columns)
    if not alike and len(twins := columns_among([f"{name} (1)", f"{name} (2)"], columns)) > 1:
        raise InputError(
            f"two columns are called {quoted(name)}, so it is not clear which is meant for {role}. "
            f"Rename one of them, or choose from {listed(sorted(twins))}."
        )
    if len(alike) != 1:
        raise InputError(
            f"there is no column {quoted(name)} for {role}. {choose_from(name, columns)}"
        )
    return alike[0]


def find_columns(names: str | Iterable[str] | None, columns: Sequence[str], role: str) -> list[str]:
    """Like `find_column` for one name, several, or several in one string with commas between."""
    found = []
    for name in [names] if isinstance(names, str) else () if names is None else names:
        for each in [name] if str(name) in columns else str(name).split(","):
            found.append(find_column(each, columns, role))
    return list(dict.fromkeys(found))


def plain_name(column: str) -> str:
    """The form in which columns are looked up, without regard to case or outer spaces."""
    return column.strip().casefold()


def require_free(columns: Sequence[str], added: Sequence[str]) -> None:
    for name in set(columns).intersection(added):
        raise InputError(
            f"the input already has a column {quoted(name)}, and the output needs that name. "
            "Rename it, or remove it with `drop=`."
        )
