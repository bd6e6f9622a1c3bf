"""Resolve a store location (a directory, a URL or a libpq connection string) to a database URL.

A location may contain a password, so no error message in this module repeats it.
"""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from harness.errors import UserError

DATABASE_FILE = "boardbench.db"
DEFAULT_DIRECTORY = "results"
STORE_VARIABLE = "BOARDBENCH_STORE"
MISSING_DRIVER = "A PostgreSQL store needs psycopg: reinstall boardbench with its postgres extra (see the README)."

_URL = re.compile(r"(?:jdbc:)?(postgres(?:ql)?(?:\+\w+)?://.*)", re.IGNORECASE | re.DOTALL)
_CONNECTION_STRING = re.compile(r"(host|hostaddr|port|dbname|user|password|service|sslmode)\s*=", re.IGNORECASE)
_PASSWORD_PARAMETER = re.compile(r"(password|pwd)\s*=", re.IGNORECASE)
# A malformed URL must not become a directory name. Matches "://", a leading scheme, and "user:password@".
_MALFORMED_URL = re.compile(r"://|^[^/]*\w\w:/|^(jdbc|postgres(ql)?):|^postgres(ql)?//|(^|:/)[^/]*:.*@", re.IGNORECASE)


def resolve_location(location: str | Path | None) -> tuple[URL, str]:
    """Return the database URL for `location`, and a display name that contains no password.

    None means `$BOARDBENCH_STORE` if it is set, else `results`. Raises UserError if `location` is empty or ambiguous.
    """
    source = f"${STORE_VARIABLE}" if location is None else "The store location"
    text = _strip_quotes(os.environ.get(STORE_VARIABLE, DEFAULT_DIRECTORY) if location is None else str(location))
    if not text:
        raise UserError(f"{source} is empty. Set it to a directory or a PostgreSQL URL, or leave it unset.")
    if match := _URL.fullmatch(text):
        url = _parse_url(match[1])
    elif _CONNECTION_STRING.match(text):
        url = _parse_connection_string(text)
    elif _MALFORMED_URL.search(text) or _PASSWORD_PARAMETER.search(text):
        url = None
    else:
        path = Path(text).expanduser().absolute()
        if text.startswith("$") and not os.path.lexists(path):
            raise UserError(f"{source} starts with '$', so it is an unexpanded variable. Check that it is defined.")
        return URL.create("sqlite", database=str(path if path.is_file() else path / DATABASE_FILE)), text
    # A password that is delimited wrongly ends up in the host, the database name or another parameter.
    if url is None or _PASSWORD_PARAMETER.search(unquote(name := _format_without_password(url))):
        raise UserError(
            f"{source} is neither a directory nor a valid PostgreSQL URL. "
            "Use postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @ in the password written as %40."
        )
    return url.set(drivername="postgresql+psycopg"), name


def _strip_quotes(text: str) -> str:
    """Remove the whitespace and quotes that CI variables and .env files add, unless they are part of a real path."""
    if os.path.lexists(text):
        return text
    match = re.fullmatch(r"""(["'`])(.*)\1""", text.strip(), re.DOTALL)
    return _strip_quotes(match[2]) if match else text.strip()


def _parse_url(text: str) -> URL | None:
    try:
        url = make_url(text)
    except ArgumentError, ValueError:
        return None
    return None if "@" in f"{url.host}{url.database}" else url


def _parse_connection_string(text: str) -> URL | None:
    """Convert libpq's `host=... dbname=...` form."""
    try:
        from psycopg import ProgrammingError, conninfo
    except ImportError:
        raise UserError(MISSING_DRIVER) from None
    try:
        parameters = {name: str(value) for name, value in conninfo.conninfo_to_dict(text).items()}
    except ProgrammingError:
        return None
    return URL.create("postgresql", query=parameters)


def _format_without_password(url: URL) -> str:
    query = {name: value for name, value in url.query.items() if not name.lower().endswith("password")}
    return str(URL.create("postgresql", url.username, None, url.host, url.port, url.database, query))
