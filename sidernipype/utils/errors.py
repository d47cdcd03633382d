"""Mistakes that a user can mend: one message, an exit code, and no traceback."""

from collections.abc import Iterable


class UserError(Exception):
    """The message names the file or option, the cause and the remedy."""

    exit_code = 1


class UsageError(UserError, ValueError):
    exit_code = 64


class DataError(UserError, ValueError):
    exit_code = 65


class MissingInputError(UserError, FileNotFoundError):
    exit_code = 66


class OutputError(UserError, OSError):
    exit_code = 73


def listing(names: Iterable[object], most: int = 20) -> str:
    """Distinct names, quoted, for a message."""
    quoted = [f"'{name}'" for name in dict.fromkeys(names)]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def raise_together(problems: list[UserError]) -> None:
    """Raise one error that names every problem, if there is any."""
    messages = list(dict.fromkeys(map(str, problems)))
    if len(messages) == 1:
        raise problems[0]
    if messages:
        kind = type(problems[0]) if len(set(map(type, problems))) == 1 else DataError
        raise kind(f"{len(messages)} inputs cannot be used:\n  " + "\n  ".join(messages))
