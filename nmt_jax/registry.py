"""Tables of the implementations that a config can name: problems, architectures, losses, metrics and callbacks."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from nmt_jax.errors import NotRegistered, UserError, argument, suggest

T = TypeVar("T")


class Registry(Generic[T]):
    """The implementations of one interface, by name.

    Stored configs hold only names, so a user's implementation is found again by running the file that registers it.
    """

    def __init__(self, kind: str) -> None:
        self.kind = kind  # As in "There is no KIND named x."
        self._entries: dict[str, T] = {}
        self._built_in: set[str] = set()

    def add(self, name: str, entry: T, *, built_in: bool = False) -> None:
        """Registers `entry`. It replaces an earlier definition of itself, as when a notebook's cell runs again."""
        title = f"The {self.kind} {entry.__name__}" if isinstance(entry, type) else f"The {self.kind}"
        if not isinstance(name, str) or not name.isidentifier():
            raise UserError(f"{title} has the name {name!r}. Give it one of letters, digits and underscores.")
        if name in self._built_in:
            raise UserError(f"The {self.kind} {name} is built in. Give yours another name.")
        earlier = self._entries.get(name)
        if isinstance(earlier, type) and isinstance(entry, type) and earlier.__name__ != entry.__name__:
            raise UserError(f"{title} has the name {name}, which {earlier.__name__} has already. Give it another.")
        self._entries[name] = entry
        if built_in:
            self._built_in.add(name)

    def require(self, name: str) -> None:
        """Raises NotRegistered unless `name` is known."""
        if name not in self._entries:
            known = f" These are known: {', '.join(self._entries)}." if self._entries else ""
            raise NotRegistered(
                f"There is no {self.kind} named {name}.{suggest(name, self._entries)}{known} "
                f"If it is your own, give {argument('config', 'FILE')} with the Python file that registers it."
            )

    def __getitem__(self, name: str) -> T:
        self.require(name)
        return self._entries[name]

    def is_built_in(self, name: str) -> bool:
        return name in self._built_in

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def values(self) -> list[T]:
        return list(self._entries.values())
