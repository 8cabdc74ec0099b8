"""A lossy codec that drops the decimals of numbers, so that its lines get shorter."""

import re

from streamd.sdk import Codec, Coded, Decoder, Encoder, Options, hookimpl


def rounded(data):
    return re.sub(rb"\.\d+", b"", data)


class RoundingEncoder(Encoder):
    def encode(self, chunk):
        return Coded(rounded(chunk), restored=rounded(chunk), by_lines=True)


class RoundingDecoder(Decoder):
    def decode(self, payload, size):
        return payload


class Rounding(Codec):
    name = "rounding"
    version = 1
    summary = "for tests"

    def preset(self, level):
        return Options(chunk_size=1000, segment_size=3000)

    def encoder(self, options):
        return RoundingEncoder()

    def decoder(self, options):
        return RoundingDecoder()

    def memory(self, options, size):
        return 0

    def loss(self, options):
        return "decimals are dropped"


@hookimpl
def register_codecs(register):
    register(Rounding())
