"""The extenders that ours is compared with: `python -m tests.bench.idle_extenders PORT [MYSQL_URL]`."""

import json
import sys

import pymysql
from aiohttp import web
from sqlalchemy import make_url

from elbowroom.v1.identity import derive_uuid
from tests.support.processes import free_port, wait_for


def start_idle_extender(spawn, database=None):
    """Its URL. With a database, it looks every node up there, each on a connection of its own."""
    port = free_port()
    process = spawn("idle-extender", [sys.executable, "-um", __name__, port, *([database] if database else [])])
    wait_for(lambda: process.assert_running() or "Running on" in process.log, "the idle extender")
    return f"http://127.0.0.1:{port}"


def _serve(port, database=None):
    url = database and make_url(database)

    def look_up(name):
        login = url.translate_connect_args(username="user")
        with pymysql.connect(**login, ssl_disabled=True) as connection, connection.cursor() as cursor:
            cursor.execute(
                "SELECT id, num_sockets, num_cores FROM systems WHERE uuid = %s", [derive_uuid("test", name)]
            )
            assert cursor.fetchone()

    async def prioritize(request):
        names = json.loads(await request.read())["NodeNames"]
        for name in names if url else ():
            look_up(name)
        return web.json_response([{"Host": name, "Score": 10} for name in names])

    app = web.Application(client_max_size=2**26)
    app.add_routes([web.post("/extender/prioritize", prioritize)])
    web.run_app(app, host="127.0.0.1", port=int(port), access_log=None)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
