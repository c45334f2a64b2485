"""An HTTP server that multiplies matrices.

podyard push deploy/examples/server server:v3
podyard run --gpu l4 --limit 90 server:v3 -- python serve.py
podyard forward JOB 8000
curl localhost:8000 -d '{"a": [[1, 2]], "b": [[3], [4]]}'
"""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, {"job": os.environ["PODYARD_JOB"], "gpu": os.environ["PODYARD_GPU"]})

    def do_POST(self):
        try:
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer(200, {"product": np.matmul(asked["a"], asked["b"]).tolist()})
        except (KeyError, TypeError, ValueError) as error:
            self.answer(400, {"error": f"Send two matrices as `a` and `b` ({error})."})

    def answer(self, status, document):
        body = json.dumps(document).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = ThreadingHTTPServer(("127.0.0.1", 8000), Handler)
print(f"listening; reach it with `podyard forward {os.environ['PODYARD_JOB']} 8000`")
server.serve_forever()
