"""PgBouncer in transaction mode, in front of a test's own PostgreSQL."""

from tests.support.servers import HOST, Server, free_port, program, unprivileged
from tests.support.servers.postgres import PASSWORD, Postgres


class PgBouncer(Server):
    """It keeps up to `sessions` server sessions, and gives each transaction the next in turn.

    `through` is the port of a proxy between it and the server.
    """

    def __init__(
        self, postgres: Postgres, *, sessions: int = 20, through: int | None = None
    ) -> None:
        port = free_port()
        super().__init__([program("pgbouncer"), "pgbouncer.ini"], port, **unprivileged())
        self.url = postgres.url_at(port)
        self.folder.chmod(0o755)
        (self.folder / "users.txt").write_text(f'"postgres" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"""
[databases]
postgres = host={HOST} port={through or postgres.port}

[pgbouncer]
listen_addr = {HOST}
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users.txt
pool_mode = transaction
default_pool_size = {sessions}
server_round_robin = 1
"""
        )
