"""TLS settings under which the failure of one connection does not break the others.

After a write to a closed peer, CPython leaves the error in OpenSSL's per-thread error queue (python/cpython#148594).
Every other non-blocking socket of that thread then raises it in place of `SSLWantReadError`. A local scheduler and
its client share a thread, so the death of one worker could disconnect the client and all other workers.
"""

import ssl
from collections.abc import Callable
from typing import Any

from distributed import Security


def _clear_errors_on_failure(method: Callable[..., Any]) -> Callable[..., Any]:
    def call_method(socket: ssl.SSLSocket, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(socket, *args, **kwargs)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                # Python does not expose ERR_clear_error, but calls it when it creates an SSLObject.
                socket.context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), socket.server_side)
            raise

    return call_method


class _IsolatedSocket(ssl.SSLSocket):
    do_handshake = _clear_errors_on_failure(ssl.SSLSocket.do_handshake)
    read = _clear_errors_on_failure(ssl.SSLSocket.read)  # `recv` and `recv_into` call it
    send = _clear_errors_on_failure(ssl.SSLSocket.send)


class IsolatedSecurity(Security):
    """Dask's `Security`, with sockets that clear OpenSSL's error queue after a system error."""

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _isolate_sockets(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _isolate_sockets(super().get_listen_args(role))


def _isolate_sockets(arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["ssl_context"].sslsocket_class = _IsolatedSocket
    return arguments
