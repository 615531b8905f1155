"""The MCP server that an agent starts: it passes bytes between its stdio and the user's process.

It is run as a script with no site-packages, imports next to nothing, and ends with either side.
"""

import _socket
import _thread
import os
import sys

TOKEN_VARIABLE = "ACP_CLIENT_TOOLS_TOKEN"


def _send_input(host: _socket.socket) -> None:
    try:
        while data := os.read(0, 65536):
            host.sendall(data)
    finally:
        os._exit(0)


def main(address: str) -> None:
    """`address` is a loopback port, or the path of a Unix socket."""
    if address.isdigit() or sys.platform == "win32":
        host = _socket.socket()
        host.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        host.connect(("127.0.0.1", int(address)))
    else:
        host = _socket.socket(_socket.AF_UNIX)
        host.connect(address)
    host.sendall(os.environ[TOKEN_VARIABLE].encode() + b"\n")
    _thread.start_new_thread(_send_input, (host,))
    try:
        while data := host.recv(65536):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    finally:
        os._exit(0)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except OSError as error:
        sys.exit(f"The program that has these tools cannot be reached: {error}")
