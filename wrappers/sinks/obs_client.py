"""Client for obs-websocket 5. The password is part of the URL: ws://:PASSWORD@localhost:4455"""

import base64
import hashlib
import json
from contextlib import ExitStack
from typing import Any
from urllib.parse import unquote

from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from unflicker.wrappers.sinks.cea608 import convert_to_cea608, require_supported_language
from unflicker.wrappers.sinks.protocol import DeliveryError, MessageFormat, parse_sink_url

TIMEOUT_SECONDS = 3.0
_OP_IDENTIFY, _OP_IDENTIFIED, _OP_REQUEST, _OP_RESPONSE = 1, 2, 6, 7


def _hash_to_base64(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


class ObsClient:
    # Broadcast captions have two lines of 32 characters.
    message_format = MessageFormat(64, batch_window_seconds=2.0, replaces_screen=True)

    def __init__(self, url: str, language: str | None) -> None:
        parts = parse_sink_url(url, "obs", ("ws", "wss"))
        if language:
            require_supported_language(language)
        self._password = unquote(parts.password or "")
        self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self._socket: ClientConnection | None = None
        self._exit_stack = ExitStack()
        self._is_response_pending = False
        self._is_message_abandoned = False

    def _disconnect(self) -> None:
        self._exit_stack.close()
        self._socket, self._is_response_pending = None, False

    def _send_request(self, opcode: int, data: dict[str, Any], response_opcode: int) -> Any:
        """Send `data` and return the response's data.

        After a timeout, the next call only resumes waiting: OBS would display a duplicate.
        """
        assert self._socket
        if not self._is_response_pending:
            self._socket.send(json.dumps({"op": opcode, "d": data}))
        self._is_response_pending = True
        while (message := json.loads(self._socket.recv(TIMEOUT_SECONDS)))["op"] != response_opcode:
            pass
        self._is_response_pending = False
        return message["d"]

    def _connect(self) -> None:
        self._socket = self._exit_stack.enter_context(
            connect(self._url, open_timeout=TIMEOUT_SECONDS)
        )
        hello = json.loads(self._socket.recv(TIMEOUT_SECONDS))["d"]
        identity: dict[str, Any] = {"rpcVersion": 1, "eventSubscriptions": 0}
        if authentication := hello.get("authentication"):
            secret = _hash_to_base64(self._password + authentication["salt"])
            identity["authentication"] = _hash_to_base64(secret + authentication["challenge"])
        try:
            self._send_request(_OP_IDENTIFY, identity, _OP_IDENTIFIED)
        except WebSocketException:
            self._disconnect()
            raise DeliveryError("password rejected") from None

    def send(self, message: str) -> None:
        request = {
            "requestType": "SendStreamCaption",
            "requestId": "caption",
            "requestData": {"captionText": convert_to_cea608(message)},
        }
        is_connected = self._socket is not None
        try:
            if not is_connected:
                self._connect()
                is_connected = True
            if self._is_message_abandoned and self._is_response_pending:
                self._send_request(
                    _OP_REQUEST, request, _OP_RESPONSE
                )  # This only awaits the reply.
            self._is_message_abandoned = False
            response = self._send_request(_OP_REQUEST, request, _OP_RESPONSE)
            if not response["requestStatus"]["result"]:
                raise DeliveryError("OBS accepts captions only while it is streaming")
        except TimeoutError:
            # The keepalive pings of `websockets` close a dead connection, so keep a slow one open.
            if not is_connected:
                self._disconnect()
            raise DeliveryError("request timed out") from None
        except (LookupError, OSError, TypeError, ValueError, WebSocketException) as error:
            self._disconnect()
            raise DeliveryError(f"connection failed ({type(error).__name__})") from None

    def abandon_message(self) -> None:
        self._is_message_abandoned = True
