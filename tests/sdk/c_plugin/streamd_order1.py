"""A codec in C on streamd's headers. Install it with `pip install --no-build-isolation .`."""

from _order1 import ffi, lib

from streamd.sdk import Codec, Coded, Decoder, Encoder, Native, Options, hookimpl

STREAMD_API = 1

native = Native("order1", ffi, lib.order1_kernels)


class Model:
    def __init__(self, options):
        self.handle = native.create("Model", native.kernels.new_model)


class Order1Encoder(Model, Encoder):
    def encode(self, chunk):
        return Coded(native.bytes_from(native.kernels.encode, self.handle, native.span(chunk)))


class Order1Decoder(Model, Decoder):
    def decode(self, payload, size):
        return native.bytes_from(native.kernels.decode, self.handle, native.span(payload), size)


class Order1(Codec[Options]):
    name, version, summary = "order1", 1, "each byte from the one before"
    encoder, decoder = Order1Encoder, Order1Decoder

    def preset(self, level):
        return Options()

    def memory(self, options, size):
        return (1 << 20) + 4 * min(size, options.chunk_size)


@hookimpl
def register_codecs(register):
    register(Order1())
