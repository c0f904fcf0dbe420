"""The admin key and the inference key."""

import hashlib
import hmac

from service.errors import Forbidden, Unauthorized


class Keys:
    """An admin key opens everything. Where it is the only key, inference needs none."""

    def __init__(self, admin: str, infer: str) -> None:
        admin = admin or infer  # Or managing models would be easier than calling them.
        self.guards_admin = bool(admin)
        self._admin = _digest(admin.encode()) if admin else None
        self._infer = _digest(infer.encode()) if infer else None

    def check_inference(self, authorization: bytes | None) -> None:
        if self._infer:
            sent = _sent_key(authorization, "TENSORGATE_INFER_KEY")
            if not _equal(sent, self._infer) | _equal(sent, self._admin):
                raise Unauthorized("The key is neither the inference key nor the admin key.")

    def check_admin(self, authorization: bytes | None) -> None:
        if self._admin:
            sent = _sent_key(authorization, "TENSORGATE_ADMIN_KEY")
            if not _equal(sent, self._admin):
                if _equal(sent, self._infer):
                    raise Forbidden("This route needs the admin key, but got the inference key.")
                raise Unauthorized("The key is not the admin key.")


def _sent_key(authorization: bytes | None, variable: str) -> bytes:
    scheme, _, key = (authorization or b"").partition(b" ")
    if scheme.lower() != b"bearer":
        raise Unauthorized(
            f'This route needs the header "Authorization: Bearer KEY", with the {variable}.'
        )
    return _digest(key.strip())


def _digest(key: bytes) -> bytes:
    """Digests are compared, so that not even a key's length shows in the time taken."""
    return hashlib.sha256(key).digest()


def _equal(sent: bytes, key: bytes | None) -> bool:
    return key is not None and hmac.compare_digest(sent, key)
