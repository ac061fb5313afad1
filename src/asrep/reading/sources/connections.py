"""From a database's URL to an SQLAlchemy engine. No message repeats the URL, as it may hold a password."""

import re
import sqlite3
import ssl
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import Engine
from sqlalchemy.pool import NullPool
from sqlalchemy.util import asbool

from asrep.errors import InputError

_DRIVERS = {"postgresql": "psycopg", "mysql": "pymysql"}
_CONNECT_SECONDS = 15
_SEVERAL_HOSTS = re.compile(r"([^@]*@)?[^@/?]*,[^@/?]*([/?][^@]*)?")
_SSL_MODES = {  # of MySQL's own client, as PyMySQL's options
    "DISABLED": {"disabled": "true"},
    "PREFERRED": {},
    "REQUIRED": {"verify_cert": "false"},
    "VERIFY_CA": {"verify_cert": "true"},
    "VERIFY_IDENTITY": {"verify_identity": "true"},
}


def engine_of(source: str | Path, **options: Any) -> Engine:
    """An engine for a URL, or for an SQLite file, which it opens read-only.

    `options` are those of `create_engine`, for a server.
    """
    if isinstance(source, Path):
        if not source.is_file():
            raise InputError(
                "There is no SQLite file at that URL. A relative path follows three slashes, as in "
                "sqlite:///shop.db, and an absolute one four."
            )
        uri = f"{source.resolve().as_uri()}?mode=ro"
        return sqlalchemy.create_engine(
            "sqlite://", creator=lambda: sqlite3.connect(uri, uri=True), poolclass=NullPool
        )
    scheme, _, rest = source.partition("://")
    kind = scheme.lower().partition("+")[0]
    kind = {"postgres": "postgresql", "mariadb": "mysql"}.get(kind, kind)
    if kind == "sqlite":
        url = sqlalchemy.make_url(f"sqlite://{rest}")
        return engine_of(Path("" if url.host else url.database or "").expanduser())
    if find_spec(_DRIVERS[kind]) is None:
        raise InputError(f"To read from this database, install the extra asrep[{kind}].")
    arguments: dict[str, Any] = {}
    if kind == "postgresql" and _SEVERAL_HOSTS.fullmatch(rest):  # which only libpq can parse
        from psycopg.conninfo import conninfo_to_dict

        arguments, rest = conninfo_to_dict(f"postgresql://{rest}"), ""
    url = sqlalchemy.make_url(f"{kind}+{_DRIVERS[kind]}://{rest}")
    if "@" in (url.host or "") + (url.database or ""):
        raise InputError("The database's URL has a stray @. In a password, write it as %40.")
    if kind == "mysql":
        tls = {key: values[-1] for key, values in url.normalized_query.items() if re.match("ssl[_-]", key)}
        url = url.difference_update_query(tls)
        arguments = _mysql_tls({key[4:].replace("-", "_"): value for key, value in tls.items()})
    arguments |= options.pop("connect_args", {})
    if "connect_timeout" not in url.query:
        arguments.setdefault("connect_timeout", _CONNECT_SECONDS)
    return sqlalchemy.create_engine(url, **{"poolclass": NullPool, **options}, connect_args=arguments)


def _mysql_tls(options: dict[str, str]) -> dict[str, Any]:
    """PyMySQL's arguments for a URL's ssl_* options, which are given without that prefix.

    Through SQLAlchemy it would take "false" for true, and lose ssl_ca beside ssl_verify_cert.
    """
    options |= _SSL_MODES[options.pop("mode", "PREFERRED").upper()]
    if asbool(options.pop("disabled", False)):
        return {"ssl_disabled": True}
    if not options:
        return {}
    authority = options.pop("ca", None), options.pop("capath", None)
    try:
        context = ssl.create_default_context(cafile=authority[0], capath=authority[1])
        if "cert" in options:
            key, password = options.pop("key", None), options.pop("key_password", "")
            context.load_cert_chain(options.pop("cert"), key, password)
    except OSError:
        context = None
    if context is None:
        raise InputError("The file in the URL's ssl_ca, ssl_cert or ssl_key is missing, or cannot be used.")
    if "cipher" in options:
        context.set_ciphers(options.pop("cipher"))
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which the certificates that MySQL makes do not meet
    # An authority alone has both the certificate and the host's name checked.
    by_default = options.pop("check_hostname", any(authority) and "verify_cert" not in options)
    context.check_hostname = asbool(options.pop("verify_identity", by_default))
    if not (asbool(options.pop("verify_cert", any(authority))) or context.check_hostname):
        context.verify_mode = ssl.CERT_NONE
    if options:
        raise InputError(
            "The database's URL has an ssl option that is not known, or ssl_key without ssl_cert."
        )
    return {"ssl": context}
