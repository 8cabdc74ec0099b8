"""What an archive may need besides its codec: a reference, and a primed model."""

import os
import shutil
from pathlib import Path
from typing import Any, Literal

import msgspec

from streamd import files
from streamd.primed import Coders, load_model
from streamd.sdk import Codec, Options, StreamdError

Kind = Literal["reference", "model"]


class Need(msgspec.Struct, frozen=True, array_like=True):
    """How a segment's header names an attachment. The digest counts, and the name is a hint."""

    kind: Kind
    name: str
    digest: bytes

    def __str__(self) -> str:
        return f"the {self.kind} {self.name!r} with the hash {self.digest.hex()}"


class Attachments(msgspec.Struct, frozen=True):
    reference: Path | None = None
    model: Path | None = None
    copies: Path | None = None
    """A folder that `keep_in` has filled, where a reader looks first."""

    def attach(self, codec: Codec[Any], options: Options) -> tuple[Coders, list[Need]]:
        """The coders for a writer, and what a reader of their output will need."""
        model, digests = None, {}
        if self.reference is not None and codec.takes_reference:
            codec, digests["reference"] = codec.with_reference(self.reference)
        if self.model is not None:
            model, digests["model"] = load_model(self.model)
        needs = [
            Need(kind, os.fsencode(path.name).decode(errors="replace"), digests[kind])
            for kind, path in self._given().items()
            if kind in digests
        ]
        return Coders(codec, options, model), needs

    def satisfy(self, codec: Codec[Any], options: Options, needs: list[Need]) -> Coders:
        """The coders for a reader."""
        paths = {need.kind: self._locate(need) for need in needs}
        coders, found = Attachments(paths.get("reference"), paths.get("model")).attach(codec, options)
        digests = {need.kind: need.digest.hex() for need in found}
        for need in needs:
            if (digest := digests.get(need.kind)) != need.digest.hex():
                raise StreamdError(f"the archive needs {need}, and {paths[need.kind]} has the hash {digest}")
        return coders

    def keep_in(self, copies: Path, codec: Codec[Any]) -> "Attachments":
        """Copy what `codec` uses of these to a folder, for good, and return the copies."""
        options = codec.preset("default")
        _, needs = self.attach(codec, options)
        kept = {need.kind: _copy_path(copies, need) for need in needs}
        for kind, copy in kept.items():
            if not copy.exists():
                files.make_private_folders(copy.parent)
                with (
                    self._given()[kind].open("rb") as original,
                    files.whole_file(copy, overwrite=True, mode=0o600, sync=True) as file,
                ):
                    shutil.copyfileobj(original, file)
        Attachments(copies=copies).satisfy(codec, options, needs)  # the original may have changed meanwhile
        return Attachments(kept.get("reference"), kept.get("model"))

    def _locate(self, need: Need) -> Path:
        if self.copies is not None and (copy := _copy_path(self.copies, need)).is_file():
            return copy
        if need.kind not in self._given():
            raise StreamdError(f"the archive needs {need}; give it with --{need.kind}")
        return self._given()[need.kind]

    def _given(self) -> dict[Kind, Path]:
        both: dict[Kind, Path | None] = {"reference": self.reference, "model": self.model}
        return {kind: path for kind, path in both.items() if path is not None}


def _copy_path(copies: Path, need: Need) -> Path:
    return copies / need.digest.hex() / Path(need.name).name
