"""A TCP forwarder on loopback, which can choose its target anew for each connection, and can lose packets."""

import contextlib
import select
import socket
import socketserver
import threading


class Forwarder(socketserver.ThreadingTCPServer):
    """`with Forwarder(choose) as forwarder`, where `choose()` gives a port, or None to hang up."""

    daemon_threads = True

    def __init__(self, choose):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.choose, self.port = choose, self.server_address[1]
        self.era, self.closed = 0, False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed = True
        self.shutdown()
        self.server_close()

    def fall_silent(self):
        """The connections that are open now carry nothing ever again, not even their end. New ones work."""
        self.era += 1


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        port = self.server.choose()
        if port is None:
            return
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as target:
            self._relay({self.request: target, target: self.request})

    def _relay(self, peers):
        era = self.server.era
        for end in peers:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while peers and not self.server.closed:
            for end in select.select(list(peers), [], [], 0.5)[0]:
                try:
                    data = end.recv(65536)
                except ConnectionError:
                    data = b""
                if era != self.server.era:
                    if not data:
                        del peers[end]
                elif data:
                    peers[end].sendall(data)
                else:
                    return
