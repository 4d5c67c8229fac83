"""Opens a connection with the driver of an address, and converts the driver's errors to `InputError`."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module

import pyarrow as pa

from nrl_fast.io.databases.address import INVALID_URL_MESSAGE, Address
from nrl_fast.io.databases.connection import Connection
from nrl_fast.io.databases.postgresql import PostgresqlConnection
from nrl_fast.io.databases.sqlite import SqliteConnection
from nrl_fast.runtime.errors import InputError


@contextmanager
def open_connection(address: Address) -> Iterator[Connection]:
    connection_class = SqliteConnection if address.path else PostgresqlConnection
    try:
        driver = import_module(connection_class.DRIVER_MODULE)
    except ImportError:
        raise InputError(
            f"{address.name} is a database, which needs the extra nrl-fast[database]. "
            'In a clone: pip install ".[database]".'
        ) from None
    with ExitStack() as stack:
        with convert_driver_errors(f"Cannot open {address.name}"):
            # With autocommit, the driver leaves the transaction to `BEGIN_STATEMENTS`.
            driver_connection = stack.enter_context(driver.connect(connection_class.get_uri(address), autocommit=True))
            connection = connection_class(stack.enter_context(driver_connection.cursor()))
        yield connection


@contextmanager
def convert_driver_errors(location: str) -> Iterator[None]:
    """Convert a driver's error to an `InputError` with the prefix `location` and the database's own message."""
    from adbc_driver_manager import Error

    try:
        yield
    except (Error, pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError):
            raise
        message = getattr(error, "strerror", None) or str(error)
        if re.search("in URI|URI query|percent-encoded|spaces found", message):  # libpq quotes the URL
            error.args, message = (), INVALID_URL_MESSAGE
        message = re.sub(r"(?s)^([A-Z_]+: )?(\[\w+\] )?|\n(LINE \d|\nQuery was|query:).*", "", message)
        raise InputError(f"{location}: {' '.join(message.split())}") from None
