"""Keeps a file in the stream that has it, where its name would give it to another stream of its folder.

That is so for a file that is renamed from one sample's name to another's, or to a plain one, and for those
that a release without streams for samples has stored.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from streamd.daemon.journal.file_states import base_name
from streamd.daemon.journal.stream import Stream
from streamd.daemon.sources.folders.folder import Folder, Parts, Tree
from streamd.daemon.sources.folders.scanner import Known
from streamd.store.samples import sample_of


def folders_of(tree: Tree, streams: Iterable[Stream]) -> Iterator[tuple[Folder, Stream]]:
    """Of the streams that know of a file."""
    for stream in streams:
        state = next(iter(stream.files.values()), None)
        path = (
            (state.cursor.renamed_from or state.cursor.name) if state else next(iter(stream.unstored), None)
        )
        if path is not None:
            yield Folder(tree, tree.parts_of(path), sample_of(stream.name)), stream


def keep_stored(tree: Tree, streams: Iterable[Stream]) -> None:
    for folder, stream in folders_of(tree, streams):
        for name in [*stream.files, *map(base_name, stream.unstored)]:
            folder.keep(name)


def keep_renamed(
    tree: Tree, streams: Iterable[Stream], known: dict[Parts, Known], arrived: dict[tuple[bytes, int], Parts]
) -> None:
    in_folder: dict[Parts, list[tuple[Folder, Stream]]] = defaultdict(list)
    for folder, stream in folders_of(tree, streams):
        in_folder[folder.parts].append((folder, stream))
    names: dict[Parts, list[bytes]] = defaultdict(list)
    for (name, _), parts in arrived.items():
        names[parts].append(name)
    for parts in names.keys() & in_folder.keys():
        listing, here = known[parts].files, in_folder[parts]
        gone = {
            state.settled.without_ctime: folder
            for folder, stream in here
            for name, state in stream.files.items()
            if state.settled and name not in listing
        }
        for name in names[parts]:
            before = gone.get(listing[name].without_ctime)
            if before and not any(name in stream.files for _, stream in here):
                before.keep(name)
