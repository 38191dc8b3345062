"""Call the daemon as a centre's sign-on proxy does."""

import http.server
import threading
from contextlib import contextmanager

from daemons import PROXY_SECRET

HTML = {"Accept": "text/html"}


def as_user(name):
    return {"X-Remote-User": name, "X-Queuewise-Proxy-Secret": PROXY_SECRET}


@contextmanager
def proxy(daemon, headers):
    """It serves the daemon under /hpc/, and nothing else."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith("/hpc/"):
                return self.send_error(404)
            connection, body = daemon.connect(), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            connection.request(self.command, self.path.removeprefix("/hpc"), body, dict(self.headers) | headers)
            answer = connection.getresponse()
            self.send_response(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.end_headers()
            return self.wfile.write(answer.read())

        do_POST = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hpc/"
        server.shutdown()
