"""What an archive may need besides its codec: a reference, and a primed model."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import msgspec

from streamd import files
from streamd.codecs.primed import Coders, load_model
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
        if self.reference is not None:
            if not codec.takes_reference:
                raise StreamdError(f"the {codec.name} codec takes no reference")
            codec, digests["reference"] = codec.with_reference(self.reference)
        if self.model is not None:
            model, digests["model"] = load_model(self.model)
            if model.reference != digests.get("reference"):
                wanted = (
                    f"the reference with the hash {model.reference.hex()}"
                    if model.reference
                    else "no reference"
                )
                raise StreamdError(f"the model {self.model} goes with {wanted}")
        needs = [
            Need(kind, _stored_name(path), digests[kind])
            for kind, path in self._given().items()
            if kind in digests
        ]
        return Coders(codec, options, model), needs

    def satisfy(self, codec: Codec[Any], options: Options, needs: list[Need]) -> Coders:
        """The coders for a reader."""
        paths = {need.kind: self.locate(need) for need in needs}
        coders, found = Attachments(paths.get("reference"), paths.get("model")).attach(codec, options)
        digests = {need.kind: need.digest.hex() for need in found}
        for need in needs:
            if (digest := digests.get(need.kind)) != need.digest.hex():
                raise StreamdError(f"the archive needs {need}, and {paths[need.kind]} has the hash {digest}")
        return coders

    def keep_in(self, copies: Path, codec: Codec[Any]) -> "Attachments":
        """Copy what `codec` uses of these to a folder, for good, and return the copies."""
        return Attachments(
            _keep(self.reference, copies, lambda copy: codec.with_reference(copy)[1])
            if self.reference and codec.takes_reference
            else None,
            _keep(self.model, copies, lambda copy: load_model(copy)[1]) if self.model else None,
        )

    def includes(self, path: Path) -> bool:
        return path.exists() and any(map(path.samefile, self._given().values()))

    def locate(self, need: Need) -> Path:
        if self.copies is not None and (copy := copy_path(self.copies, need)).is_file():
            return copy
        if need.kind not in self._given():
            raise StreamdError(f"the archive needs {need}; give it with --{need.kind}")
        return self._given()[need.kind]

    def _given(self) -> dict[Kind, Path]:
        both: dict[Kind, Path | None] = {"reference": self.reference, "model": self.model}
        return {kind: path for kind, path in both.items() if path is not None}


def copy_path(copies: Path, need: Need) -> Path:
    return copies / need.digest.hex() / Path(need.name).name


def _keep(original: Path, copies: Path, digest_of: Callable[[Path], bytes]) -> Path:
    """The copy is what is hashed, so the original may change at any time, and is never written beside."""
    status, name = original.stat(), _stored_name(original)
    stamp = original.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    note = copies / ".known" / hashlib.sha256(repr(stamp).encode()).hexdigest()
    if note.is_file() and (copy := copies / note.read_text() / name).is_file():
        return copy
    files.make_private_folders(note.parent)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=copies) as folder:
        files.make_private_folders(new := Path(folder, "copy"))
        with (
            original.open("rb") as source,
            files.whole_file(new / name, overwrite=True, mode=0o600, sync=True) as file,
        ):
            shutil.copyfileobj(source, file)
        try:
            copy = copies / digest_of(new / name).hex() / name
        except StreamdError as error:
            raise StreamdError(str(error).replace(str(new / name), str(original))) from error
        if not copy.parent.exists():
            new.rename(copy.parent)  # with any index that the codec has saved
        elif not copy.exists():
            (new / name).rename(copy)
    for changed in (copy.parent, copies):
        files.sync_folder(changed)
    with files.whole_file(note, overwrite=True) as file:
        file.write(copy.parent.name.encode())
    return copy


def _stored_name(path: Path) -> str:
    return os.fsencode(path.name).decode(errors="replace")
