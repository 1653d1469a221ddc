"""Sends known amounts to a child over a pipe, a pair of Unix sockets, a named one and TCP. Each is answered."""

import os
import select
import socket
import time

down, up = os.pipe(), os.pipe()
pair = socket.socketpair()
servers = [socket.create_server(("127.0.0.1", 0)), socket.create_server("channel", family=socket.AF_UNIX)]
is_child = os.fork() == 0
if is_child:
    links = [pair[1]] + [socket.socket(server.family) for server in servers]
    for link, server in zip(links[1:], servers):
        link.connect(server.getsockname())
else:
    links = [pair[0]] + [server.accept()[0] for server in servers]
ends = [(down[0], up[1]) if is_child else (up[0], down[1])] + [(link.fileno(),) * 2 for link in links]
for nth, (source, target) in enumerate(ends, 1):
    if is_child:
        left = 1000 * nth
        while left:
            left -= len(os.read(source, 300))
        time.sleep(0.1)
        os.write(target, b"x" * nth)
    else:
        os.write(target, b"x" * 1000 * nth)
        if nth % 2:
            select.select([source], [], [])
        os.read(source, 100)
if not is_child:
    os.wait()
    os.unlink("channel")
