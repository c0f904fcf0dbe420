"""The supervisor's hold on one worker process."""

import asyncio
import os
import signal
import socket
import threading

import psutil

from service.cli.main import serve
from service.settings import Settings
from service.workers.member import Member


def test_a_signal_to_a_worker_that_has_just_ended_leaves_its_status_to_be_read(
    tmp_path, monkeypatch, caplog
):
    settings = Settings.from_flags(serve.make_context("", ["--store", str(tmp_path)]).params)
    signalled, waitpid = threading.Event(), os.waitpid

    def late_waitpid(pid, options):
        """On a busy machine, the thread in which asyncio reaps a child runs late."""
        if threading.current_thread() is not threading.main_thread():
            signalled.wait()
        return waitpid(pid, options)

    async def signal_the_dead():
        before = set(psutil.Process().children())
        member = await Member.start(settings, 0, socket.socket(), None, replaces=False)
        try:
            (worker,) = set(psutil.Process().children()) - before
            worker.kill()
            os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)  # Dead, and not yet reaped.
            member.signal(signal.SIGTERM)
        finally:
            signalled.set()
        await member.channel.serve({})
        status = await member.wait()
        member.signal(signal.SIGTERM)  # Now there is nobody to get it.
        return status

    monkeypatch.setattr(os, "waitpid", late_waitpid)

    assert asyncio.run(signal_the_dead()) == -signal.SIGKILL
    assert caplog.messages == []
