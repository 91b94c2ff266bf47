"""Runs a command beside a small IRC server on loopback, which appends each message and its sender to a file.

unshare --net python mock_irc.py FILE COMMAND...
"""

import json
import os
import subprocess
import sys
import threading
from signal import SIGTERM, signal
from socketserver import StreamRequestHandler, ThreadingTCPServer

PORT = 6667


class Connection(StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            command, _, rest = line.decode().rstrip("\r\n").partition(" ")
            if command == "NICK":
                nick = rest
                self.wfile.write(f":mock 001 {nick} :Welcome\r\n".encode())
            elif command == "JOIN":
                self.wfile.write(f":mock 366 {nick} {rest} :End of names\r\n".encode())
            elif command == "PRIVMSG":
                with open(sys.argv[1], "a") as file:
                    print(json.dumps([nick, *rest.split(" :", 1)]), file=file)


if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    server = ThreadingTCPServer(("127.0.0.1", PORT), Connection)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    command = subprocess.Popen(sys.argv[2:])
    signal(SIGTERM, lambda *_: os.kill(command.pid, SIGTERM))
    sys.exit(command.wait())
