"""Calls METHOD on TARGET with gRPC's C core, once for each line of input."""

import sys

import grpc

# The reply is a short StringValue: a tag, a length, and the backend's name.
HEADER_BYTES = 2


def main(target: str, method: str) -> None:
    with grpc.insecure_channel(target, options=[("grpc.enable_retries", 0)]) as channel:
        call = channel.unary_unary(method)
        for _ in sys.stdin:
            try:
                reply: bytes = call(b"", timeout=30)
                print("ok", reply[HEADER_BYTES:].decode(), flush=True)
            except grpc.RpcError as error:
                print(error.code(), repr(error.details()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
