"""Clients that each send a request as soon as the last is answered.

They are spread over processes and do nothing but send and receive, so the server is the limit.
"""

import multiprocessing
import os
import re
import socket
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

_MOST_PROCESSES = 8
_LENGTH = re.compile(rb"\r\ncontent-length: (\d+)", re.IGNORECASE)


class Refused(Exception):
    pass


@dataclass(frozen=True)
class Load:
    """`busiest` is the share of a core that the busiest process of clients took."""

    requests_a_second: float
    latencies: list[float]
    busiest: float


def apply_load(address, request, clients, seconds):
    """`request` is the bytes to send. The first third of the time is not counted."""
    count = max(1, min(clients, _MOST_PROCESSES, len(os.sched_getaffinity(0)) // 2))
    shares = [len(range(first, clients, count)) for first in range(count)]
    context = multiprocessing.get_context("spawn")  # This process has started CUDA.
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        run = partial(_run_process, address, request, seconds, manager.Barrier(count))
        loads = list(pool.map(run, shares))
    return Load(
        sum(load.requests_a_second for load in loads),
        [latency for load in loads for latency in load.latencies],
        max(load.busiest for load in loads),
    )


def _run_process(address, request, seconds, barrier, clients):
    barrier.wait()
    start, used = time.perf_counter(), time.process_time()
    run = partial(_run_client, address, request, start + seconds / 2, start + seconds * 1.5)
    with ThreadPoolExecutor(clients) as pool:
        each = [future.result() for future in [pool.submit(run) for _ in range(clients)]]
    share = (time.process_time() - used) / (time.perf_counter() - start)
    rate = sum(len(latencies) / sum(latencies) for latencies in each)
    return Load(rate, [latency for latencies in each for latency in latencies], share)


def _run_client(address, request, counted_from, until):
    buffer, latencies = bytearray(1 << 20), []
    with socket.create_connection(address) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while (sent := time.perf_counter()) < until or not latencies:
            connection.sendall(request)
            _read_answer(connection, buffer)
            if (answered := time.perf_counter()) >= counted_from:
                latencies.append(answered - sent)
    return latencies


def _read_answer(connection, buffer):
    """Raise unless it is a 200. The body is dropped."""
    received = b""
    while b"\r\n\r\n" not in received:
        received += buffer[: _receive(connection, buffer, 4096)]
    head, _, body = received.partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200"):
        raise Refused(received.decode(errors="replace"))
    left = int(_LENGTH.search(head)[1]) - len(body)
    while left:
        left -= _receive(connection, buffer, min(left, len(buffer)))


def _receive(connection, buffer, most):
    if not (size := connection.recv_into(buffer, most)):
        raise Refused("The server closed the connection.")
    return size
