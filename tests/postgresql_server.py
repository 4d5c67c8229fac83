"""A temporary PostgreSQL server that listens only on a Unix socket, and requires a password."""

import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

PASSWORD = "s3cr@t/Zebra"


def find_program_directory():
    candidates = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    return next((Path(program).resolve().parent for program in candidates if program), None)


class Server:
    def __init__(self, socket_directory):
        self.socket_directory, self.database_numbers = socket_directory, itertools.count()

    def get_url(self, database, user="admin"):
        return f"postgresql://{user}:{quote(PASSWORD, safe='')}@/{database}?host={self.socket_directory}"

    def execute(self, database, statements):
        from adbc_driver_postgresql import dbapi

        with dbapi.connect(self.get_url(database), autocommit=True) as connection, connection.cursor() as cursor:
            cursor.executescript(statements)

    def create_database(self, statements, encoding="UTF8"):
        """Create a database, run `statements` in it, and return its URL."""
        database = f"test{next(self.database_numbers)}"
        self.execute("postgres", f"CREATE DATABASE {database} TEMPLATE template0 ENCODING {encoding}")
        self.execute(database, statements)
        return self.get_url(database)


@contextmanager
def start_server(program_directory):
    # pytest's temporary paths are too long for a socket. PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as directory:
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(directory, user)

        def run_program(name, *args):
            command = [program_directory / name, "--pgdata", "data", *args]
            subprocess.run(command, cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(directory, "password").write_text(PASSWORD)
        Path(directory, "password").chmod(0o644)
        run_program("initdb", "-U", "admin", "--pwfile=password", "--auth=scram-sha-256", "-EUTF8", "--locale=C", "-N")
        run_program("pg_ctl", "start", "--log", "server.log", "--options", f"-F -h '' -k '{directory}'")
        try:
            yield Server(directory)
        finally:
            run_program("pg_ctl", "stop", "--mode", "immediate")
