"""Just enough of S3 to take an upload and drop it. A real server on the same cores would hide the clients' costs."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_CREATED = b"<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
_COMPLETED = b"<CompleteMultipartUploadResult><ETag>1</ETag></CompleteMultipartUploadResult>"


class Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_HEAD(self):
        self._answer(404)

    def do_PUT(self):
        self._answer(200)

    def do_POST(self):
        self._answer(200, _CREATED if self.path.endswith("?uploads") else _COMPLETED)

    def _answer(self, status, body=b""):
        left = int(self.headers.get("Content-Length", 0))
        while left and (block := self.rfile.read(min(left, 1 << 20))):
            left -= len(block)
        self.send_response(status)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Sink).serve_forever()
