"""Runs a command beside a stand-in for DingTalk's robot webhook, which appends each message to a file.

unshare --net python mock_platform.py FILE COMMAND...
"""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from signal import SIGTERM, signal

PORT = 8766


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with open(sys.argv[1], "a") as file:
            print(json.dumps(message["text"]["content"]), file=file)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"errcode": 0}')


if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    threading.Thread(target=HTTPServer(("127.0.0.1", PORT), Webhook).serve_forever, daemon=True).start()
    command = subprocess.Popen(sys.argv[2:])
    signal(SIGTERM, lambda *_: os.kill(command.pid, SIGTERM))
    sys.exit(command.wait())
