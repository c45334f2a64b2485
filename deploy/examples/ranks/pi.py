"""Each rank of a gang integrates a part of a curve, and they add the parts up by way of rank 0.

podyard push deploy/examples/ranks ranks:v1
podyard run --gpu h100:32 --each-host ranks:v1 -- python pi.py
"""

import os
import time
from multiprocessing.connection import Client, Listener

STRIPS = 100_000

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
part = sum(4 / (1 + ((n + 0.5) / STRIPS) ** 2) for n in range(rank, STRIPS, ranks)) / STRIPS


def reach_rank_0():
    while True:
        try:
            return Client(master)
        except ConnectionRefusedError:
            time.sleep(0.05)


if rank == 0:
    with Listener(master, backlog=ranks) as listener:
        others = [listener.accept() for _ in range(ranks - 1)]
    total = part + sum(float(other.recv_bytes()) for other in others)
    for other in others:
        other.send_bytes(b"%r" % total)
else:
    with reach_rank_0() as connection:
        connection.send_bytes(b"%r" % part)
        total = float(connection.recv_bytes())
print(f"pi is {total:.8f}")
