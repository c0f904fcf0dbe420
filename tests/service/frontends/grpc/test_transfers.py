import asyncio

from service.frontends.grpc.transfers import Transfers
from tests.service.serving.asking import means


class Reader:
    def __init__(self):
        self.is_cut_off = asyncio.Event()
        self.cut_off = self.is_cut_off.set


def test_only_the_client_whose_time_to_read_is_over_is_cut_off():
    async def scenario():
        limits, budget, _ = means()
        transfers, late, patient, done = Transfers(limits, budget), Reader(), Reader(), Reader()
        for reader, seconds in (done, 0), (patient, 3600), (late, 0):
            transfers.begin_write(reader, 100, seconds)
        transfers.end_write(done, 100)
        await asyncio.wait_for(late.is_cut_off.wait(), 300)
        return patient.is_cut_off.is_set(), done.is_cut_off.is_set(), budget.answers

    assert asyncio.run(scenario()) == (False, False, 200)
