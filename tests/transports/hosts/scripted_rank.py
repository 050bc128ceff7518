"""A rank that evaluates each line of its input, and prints the value or Muster's error as JSON."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time

import torch.distributed as dist

import muster
from harness import DEADLINE_SECONDS
from muster import _session

passes = []
children = []


def push(name="val", **options):
    with muster.open(name, **options) as out:
        out.push(id=[_session.current().rank])
    passes.append(out)


def ids():
    return passes[-1].result(DEADLINE_SECONDS).table()["id"].tolist()


def token():
    return _session.current().login.token


def store():
    """A new client of torch's store."""
    return dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))


def contents():
    """All that the store holds."""
    client = store()
    return {key: client.get(key).decode("latin1") for key in client.list_keys()}


def notify(address, notice):
    """Sends a notice to the thread that answers requests, if it runs, and waits for it."""
    host, port = address.split(":")
    with contextlib.suppress(ConnectionError), socket.create_connection((host, port)) as sender:
        sender.sendall(notice.encode())
        sender.recv(1)


def start_child(**variables):
    """Starts a process that lasts as long as this one."""
    children.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=os.environ | variables))


def report_first_sleep():
    """Has the next time.sleep print a line, which shows that Muster is waiting."""
    sleep = time.sleep

    def report(seconds):
        time.sleep = sleep
        print('"sleeping"', flush=True)
        sleep(seconds)

    time.sleep = report


# Unbuffered, so that the rest of the input is left for the next script of this rank.
with open(0, "rb", buffering=0, closefd=False) as lines:
    while line := lines.readline():
        try:
            value = eval(line)
        except muster.Error as error:
            value = f"{type(error).__name__}: {error}"
        print(json.dumps(value, default=str), file=sys.stdout, flush=True)
