"""Size and speed of the image codec on photographs, beside optimised PNG, JPEG-LS and JPEG XL.

Speed is pixel bytes over CPU time. Every result is decoded again and compared.
"""

import argparse
import io
import time
from collections.abc import Callable
from pathlib import Path

import imagecodecs
import numpy as np
import oxipng
from PIL import Image

import streamd

Tool = tuple[Callable[[np.ndarray], bytes], Callable[[bytes], np.ndarray]]


def ours(level: str, **options: int) -> Tool:
    def encode(pixels: np.ndarray) -> bytes:
        Image.fromarray(pixels).save(frame := io.BytesIO(), "PPM")
        return streamd.compress(frame.getvalue(), codec="image", level=level, options=options, threads=1)

    return encode, lambda archive: np.array(Image.open(io.BytesIO(streamd.decompress(archive, threads=1))))


def png(pixels: np.ndarray) -> bytes:
    plain = imagecodecs.png_encode(pixels, level=1)
    return oxipng.optimize_from_memory(plain, level=4, color_type_reduction=False)


def tools(error: int) -> dict[str, Tool]:
    peers: dict[str, Tool] = {
        "PNG, oxipng -o4": (png, imagecodecs.png_decode),
        "JPEG-LS": (lambda pixels: imagecodecs.jpegls_encode(pixels, level=error), imagecodecs.jpegls_decode),
        "JPEG XL, effort 7": (
            lambda pixels: imagecodecs.jpegxl_encode(pixels, lossless=True, effort=7, numthreads=1),
            imagecodecs.jpegxl_decode,
        ),
    }
    return (
        ({"JPEG-LS": peers["JPEG-LS"]} if error else peers)
        | {f"image {level}": ours(level, error=error) for level in ("fast", "default", "max")}
        | {"image, units=0": ours("default", error=error, units=0)}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, nargs="+", help="8-bit files that Pillow reads")
    parser.add_argument("--grey", action="store_true")
    parser.add_argument("--error", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=[""], help="run the tools whose names have one of these")
    args = parser.parse_args()
    pictures = [np.array(Image.open(path).convert("L" if args.grey else "RGB")) for path in args.photographs]
    total = sum(picture.size for picture in pictures)
    print("| Codec | Bits a sample | Encode, MB/s | Decode, MB/s |\n|---|---|---|---|")
    for name, (encode, decode) in tools(args.error).items():
        if not any(word in name for word in args.only):
            continue
        began = time.process_time()
        archives = list(map(encode, pictures))
        encoded = time.process_time()
        restored = list(map(decode, archives))
        decoded = time.process_time()
        if any(np.abs(a.astype(int) - b).max() > args.error for a, b in zip(pictures, restored, strict=True)):
            raise SystemExit(f"{name} changed a picture")
        bits, speeds = 8 * sum(map(len, archives)) / total, total / 1e6 / np.diff([began, encoded, decoded])
        print(f"| {name} | {bits:.3f} | {speeds[0]:.1f} | {speeds[1]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
