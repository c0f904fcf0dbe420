"""Carries out the calls of methods.py, and refuses those that the server does not have."""

from grpc import StatusCode

from engines.text import quote
from service.errors import TooLarge, Unsupported
from service.frontends.grpc.call import Call, Frontend
from service.frontends.grpc.core import Rpc
from service.frontends.grpc.messages import inference, parse
from service.frontends.grpc.methods import LOAD, METHODS
from service.limits import MIB


class Control(Call):
    """As over HTTP, a change that has begun is finished even if its client leaves."""

    def __init__(self, name: str, frontend: Frontend, rpc: Rpc) -> None:
        super().__init__(frontend, rpc)
        self._name, self._method = name, METHODS[name]

    def check_key(self, authorization: bytes | None) -> None:
        if self._method.key == "admin":
            self.frontend.keys.check_admin(authorization)
        elif self._method.key:
            super().check_key(authorization)

    def time_limit(self) -> tuple[float, str]:
        if self._name == LOAD:
            return self.frontend.server.settings.upload_timeout, "--upload-timeout"
        return super().time_limit()

    def receive(self, message: bytes) -> None:
        most, flag = MIB, ""
        if self._name == LOAD:
            most, flag = self.frontend.server.settings.max_upload_bytes, " (--max-upload)"
        if len(message) > most:
            raise TooLarge(f"A call of {self._name} may take at most {most // MIB:,} MiB{flag}.")
        request = parse(getattr(inference, f"{self._name}Request"), message)
        self.frontend.spawn(self._handle(request))

    async def _handle(self, request: object) -> None:
        try:
            response = await self._method.handle(self.frontend.server, request)
            message = response if isinstance(response, bytes) else response.SerializeToString()
        except Exception as error:
            self.refuse(error)
        else:
            self.write(message, StatusCode.OK)


class Refusal(Call):
    def __init__(self, reason: str | None, frontend: Frontend, rpc: Rpc) -> None:
        super().__init__(frontend, rpc)
        self._reason = reason or f"There is no method {quote(rpc.method.decode('latin-1'))}."

    def check_key(self, authorization: bytes | None) -> None:
        """Clients probe for methods, such as reflection, and expect UNIMPLEMENTED."""

    def read(self) -> None:
        raise Unsupported(self._reason)
