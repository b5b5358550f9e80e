"""The driver for gRPC's C core. driver_test.go describes what it reads and prints."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import grpc.experimental

SERVICE, METHOD = "test.Backend", "Name"
# A reply is a short StringValue: a tag, a length, and the backend's name.
TAG, HEADER_BYTES = 10, 2

printing = threading.Lock()
channels: dict[str, grpc.Channel] = {}
servers: list[grpc.Server] = []


def answer(number: str, text: str) -> None:
    with printing:
        print(number, text, flush=True)


def call(number: str, channel: grpc.Channel) -> None:
    try:
        method = channel.unary_unary(f"/{SERVICE}/{METHOD}")
        reply: bytes = method(b"", timeout=60, metadata=[("x-caller", "driver")])
        answer(number, "0 " + reply[HEADER_BYTES:].decode())
    except grpc.RpcError as error:
        answer(number, f"{error.code().value[0]} {error.details()!r}")


def serve(address: str, name: str) -> None:
    reply = bytes([TAG, len(name)]) + name.encode()
    methods = {METHOD: grpc.unary_unary_rpc_method_handler(lambda *_: reply)}
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(SERVICE, methods)], xds=True)
    server.add_secure_port(address, grpc.xds_server_credentials(grpc.insecure_server_credentials()))
    servers.append(server)
    server.start()


def main() -> None:
    credentials = grpc.xds_channel_credentials(grpc.experimental.insecure_channel_credentials())
    workers = ThreadPoolExecutor(200)
    for line in sys.stdin:
        match line.split():
            case ["call", number, target]:
                if target not in channels:
                    channels[target] = grpc.secure_channel(target, credentials)
                workers.submit(call, number, channels[target])
            case ["serve", address, name]:
                workers.submit(serve, address, name)


if __name__ == "__main__":
    main()
