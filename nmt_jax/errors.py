"""Errors that a user can fix, and helpers that word their messages."""

import contextlib
import difflib
import errno
import re
from collections.abc import Callable, Iterable, Iterator

_NO_NETWORK = errno.ECONNREFUSED, errno.ECONNRESET, errno.ETIMEDOUT, errno.ENETUNREACH, errno.EHOSTUNREACH
# TensorStore calls a full disk RESOURCE_EXHAUSTED too, so that code alone is no sign.
_ALLOCATION_FAILURE = re.compile(r"[Oo]ut of memory|bad_alloc|RESOURCE_EXHAUSTED.*(allocat|memory)")


class UserError(Exception):
    """A fault in the input or the settings. The message names the place, the cause and the remedy."""


class Outage(UserError):
    """Another machine has failed, so the same command may work later. It exits with status 1, for a script to retry."""


class NoTimeToTrain(UserError):
    """Setting up has taken a run's time limit."""


class NewerFormat(UserError):
    """A later release wrote it, so it must not be taken for damaged and made again."""


class OtherLanguage(UserError):
    """A file is sound, but not for the languages that are asked for. In a folder of files, it is left out."""


class NotRegistered(UserError):
    """A config or a stored model names a user's part whose file has not been run. What is stored is not damaged."""


def _python_keyword(name: str, value: object) -> str:
    return name if value is None else f"{name}={value if isinstance(value, int | float) else str(value)!r}"


_spell_argument: Callable[[str, object], str] = _python_keyword


def argument(name: str, value: object = None) -> str:
    """Names an argument of the public API in a message, as the caller would write it.

    `argument("workdir", "runs/a")` is `workdir='runs/a'` in Python, and `--workdir=runs/a` on the command line.
    """
    return _spell_argument(name, value)


@contextlib.contextmanager
def spelling_arguments(spell: Callable[[str, object], str]) -> Iterator[None]:
    """Makes `argument` use `spell(name, value)`, in every thread. It is for a program that owns its process."""
    global _spell_argument
    previous, _spell_argument = _spell_argument, spell
    try:
        yield
    finally:
        _spell_argument = previous


def as_user_error(error: UserError | OSError) -> UserError:
    """Gives an OSError a message with a remedy. A UserError is returned as it is."""
    if isinstance(error, UserError):
        return error
    cause = f"{f'{error.filename}: ' if error.filename else ''}{error.strerror or error}"
    if isinstance(error, ConnectionError | TimeoutError) or error.errno in _NO_NETWORK:
        return Outage(f"{cause}. Check the connection, and run the same command again.")
    if error.errno == errno.ENOSPC and not error.filename:
        return UserError(f"{cause}. Make room for the workdir or output, the cache (NMT_JAX_CACHE) and TMPDIR.")
    return UserError(f"{cause}. Check the path, its permissions and the disk.")


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` is a failed allocation of Python, NumPy or XLA. XLA has no exception type for one."""
    if isinstance(error, MemoryError):
        return True
    return isinstance(error, RuntimeError | ValueError) and bool(_ALLOCATION_FAILURE.search(str(error)))


@contextlib.contextmanager
def out_of_memory(remedy: str) -> Iterator[None]:
    """Turns a failed allocation into a UserError that ends with `remedy`, a sentence that says what to lower."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        detail = str(error).partition("\n")[0][:200].rstrip(". ") or type(error).__name__
        raise UserError(f"There is not enough memory ({detail}). {remedy}") from None


def first_cause(error: BaseException) -> BaseException:
    """Returns the exception with which the chain that led to `error` began."""
    earlier = error.__cause__ or error.__context__
    return first_cause(earlier) if earlier else error


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns " Did you mean X?" for the known word nearest to `word`, or "" if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def check_format(what: object, version: object, known: int) -> None:
    """Raises UserError unless the stored thing `what` has a format version from 1 to `known`, the newest."""
    if isinstance(version, int) and version > known:
        raise NewerFormat(f"{what} has format version {version}, and this nmt-jax reads {known}. Upgrade nmt-jax.")
    if version not in range(1, known + 1):
        raise UserError(f"{what} has format version {version!r}, which no release has written. Restore it from a copy.")
