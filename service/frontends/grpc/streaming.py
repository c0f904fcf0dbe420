"""ModelStreamInfer: many requests on one call. They run together, and are answered in order."""

import math
from collections import deque
from time import perf_counter

from grpc import StatusCode

from service.frontends.grpc import wire
from service.frontends.grpc.call import Call, Frontend, stopping
from service.frontends.grpc.codec import GrpcCodec
from service.frontends.grpc.core import Rpc
from service.frontends.grpc.inference import Asking
from service.frontends.grpc.messages import inference
from service.frontends.grpc.statuses import Failure
from service.protocol.responses import Parts

_WRAPPER = inference.ModelStreamInferResponse
_RESPONSE = wire.tag(_WRAPPER.DESCRIPTOR.fields_by_name["infer_response"].number)
# Triton's clients read from this that a request will have no further response.
_FINAL = {"triton_final_response": {"bool_param": True}}
_FINAL_FIELD: bytes = inference.ModelInferResponse(parameters=_FINAL).SerializeToString()
# So many always find a place in a queue of the default size. Further ones wait in the client.
_MOST_OPEN = 64
# One stream reads on while it holds less than 1/4 of a queue's bytes, and of the budget. Answers
# that filled the budget would keep the request that they wait for from running.
_SHARE = 4
_MOST_UNFORESEEN = 3  # Open requests whose outputs may have any size, for all that is known.


class _Turn(Asking):
    """One request of a stream."""

    result: bytes | Failure | None = None
    _model = ""

    def __init__(self, stream: "Stream", size: int) -> None:
        self._stream, self.size = stream, size

    def expect(self, model: str, codec: GrpcCodec) -> None:
        """A request that is decoded on a thread is taken to be like its model's last."""
        stream, self._model = self._stream, model
        unforeseen = stream.most_bytes // _MOST_UNFORESEEN if codec.is_slow_to_decode else 0
        output_bytes = codec.output_bytes or stream.last_answers.get(model, unforeseen)
        stream.resize(self, self.size + output_bytes)

    def answer(self, encoded: Parts) -> None:
        size = sum(map(len, encoded)) + len(_FINAL_FIELD)
        self._stream.last_answers[self._model] = size
        self._settle(b"".join([wire.prefix(_RESPONSE, size), *encoded, _FINAL_FIELD]))

    def refuse(self, error: Exception) -> None:
        failure = self._stream.explain(error)
        if self._stream.ends_on_error:
            self._settle(failure)
        else:
            response = {"id": self.request_id, "parameters": _FINAL}
            wrapper = _WRAPPER(error_message=failure[1], infer_response=response)
            self._settle(wrapper.SerializeToString())

    def _settle(self, result: bytes | Failure) -> None:
        self.ticket, self.result = None, result
        self._stream.hold(self, len(result) if isinstance(result, bytes) else 0)


class Stream(Call):
    def __init__(self, frontend: Frontend, rpc: Rpc) -> None:
        super().__init__(frontend, rpc)
        self.ends_on_error = self.header("triton_grpc_error") == b"true"
        self._turns: deque[_Turn] = deque()
        self._bytes = 0  # Of their requests and expected outputs, and later of their answers.
        self.most_bytes = min(frontend.limits.queue_bytes, frontend.budget.total.cpu) // _SHARE
        self.last_answers: dict[str, int] = {}  # Their bytes, by model.
        self._is_reading = True
        self._ending: Failure | None = None  # The status, once the open requests are answered.

    def time_limit(self) -> tuple[float, str]:
        """A stream may be idle for as long as it likes."""
        return math.inf, ""

    @property
    def is_last_write(self) -> bool:
        return not self._turns

    def receive(self, message: bytes) -> None:
        if self._ending is None:
            self._turns.append(turn := _Turn(self, len(message)))
            self._bytes += turn.size
            turn.ask(self.frontend, message, perf_counter())
            self._is_reading = False
            self._go_on()

    def receive_end(self) -> None:
        self._wind_up((StatusCode.OK, "", None))

    def refuse(self, error: Exception) -> None:
        self._wind_up(self.explain(error))

    def drain(self) -> None:
        self.refuse(stopping())

    def resize(self, turn: _Turn, size: int) -> None:
        self._bytes += size - turn.size
        turn.size = size

    def hold(self, turn: _Turn, size: int) -> None:
        """Its answer counts in the budget while it waits for those before it."""
        self.resize(turn, size)
        self.frontend.budget.hold_answer(size)
        self._go_on()

    def after_write(self) -> None:
        self._go_on()

    def abandon(self) -> None:
        while self._turns:
            self._take_first().abandon()

    def _wind_up(self, ending: Failure) -> None:
        self._ending = self._ending or ending
        self._go_on()

    def _take_first(self) -> _Turn:
        turn = self._turns.popleft()
        self._bytes -= turn.size
        if turn.result is not None:
            self.frontend.budget.drop_answer(turn.size)
        return turn

    def _go_on(self) -> None:
        turns = self._turns
        if not self.is_writing:
            if turns and (result := turns[0].result) is not None:
                self._take_first()
                if isinstance(result, bytes):
                    self.write(result)
                else:
                    self.abandon()
                    self.end(*result)
            elif self._ending and not turns:
                self.end(*self._ending)
        has_room = len(turns) < _MOST_OPEN and self._bytes < self.most_bytes
        if has_room and not (self._is_reading or self._ending or self.has_ended):
            self._is_reading = True
            self.read()
