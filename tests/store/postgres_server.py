"""A real PostgreSQL in a temporary folder, which listens only on a Unix socket there."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

START_SECONDS = 60


def find_programs():
    """The folder of PostgreSQL's programs, or None. Debian keeps them off the PATH."""
    debians = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    initdb = shutil.which("initdb") or max(debians, default=None)
    return Path(initdb).resolve().parent if initdb else None


class PostgresServer:
    def __init__(self, folder):
        self.folder = folder
        self.conninfo = f"host={folder} user=postgres dbname=postgres"
        self._process = None

    def initialize(self):
        options = ["--no-sync", "--auth=trust", "--username=postgres", "--locale=C", "-E", "UTF8"]
        subprocess.run(self._command("initdb", *options), check=True, stdout=subprocess.DEVNULL)

    def start(self):
        command = self._command("postgres", "-k", self.folder, "-c", "listen_addresses=")
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stderr=log)
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                return psycopg.connect(self.conninfo).close()
            except psycopg.OperationalError:
                time.sleep(0.02)
        raise RuntimeError(f"PostgreSQL did not start: {(self.folder / 'log').read_text()}")

    def crash(self):
        """Stop without a checkpoint, so that the next start has to recover."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(START_SECONDS)

    def execute(self, statement):
        with psycopg.connect(self.conninfo, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _command(self, program, *options):
        # PostgreSQL refuses to run as root. In a user namespace, root goes by another number.
        disguise = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
        return [*disguise, find_programs() / program, "-D", self.folder / "data", *options]


@contextmanager
def run_postgres():
    with tempfile.TemporaryDirectory(prefix="postgres") as folder:
        server = PostgresServer(Path(folder))
        server.initialize()
        try:
            server.start()
            yield server
        finally:
            server.crash()
