"""The options that a codec lets a search change, and the ways to change them."""

import functools
import random
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from streamd.codecs.registry import Settings, parse_options
from streamd.sdk import Codec, Options, StreamdError, Subset


class Genes:
    """Gives only options that the codec accepts, that lose what `start` does, and that fit `max_memory`."""

    def __init__(self, codec: Codec[Any], settings: Settings, head: bytes, max_memory: int) -> None:
        self.settings, self._head = settings, head
        self.given = start = settings.resolve(head)[1]
        self._resolved = functools.cache(self._resolve)
        self.choices = {
            name: each for name, each in codec.tunable(start).items() if name not in settings.options
        }
        if not self.choices:
            raise StreamdError(f"the {codec.name} codec has no option left that may be tuned")
        self._codec, self._max_memory, self._loss = codec, max_memory, codec.loss(start)
        self.start = self._within_memory(start)

    def memory(self, options: Options) -> int:
        return self._codec.memory(options, options.segment_size) + self._codec.working_memory(options)

    def changed(self, options: Options, changes: Mapping[str, object]) -> Options | None:
        found = self._accepted(options, changes)
        return found if found is not None and self.memory(found) <= self._max_memory else None

    def of(self, options: Options) -> dict[str, object]:
        return {name: getattr(options, name) for name in self.choices}

    def child(self, mother: Options, father: Options, chance: random.Random) -> Options | None:
        """Each gene comes from either parent, and then a few mutate."""
        genes = {name: getattr(chance.choice((mother, father)), name) for name in self.choices}
        mutations = chance.choice((1, 1, 2, 3) if mother == father else (0, 0, 1))
        for name in chance.choices(list(genes), k=mutations):
            lower, higher = _steps(self.choices[name], genes[name])
            side = chance.choice([each for each in (lower, higher) if each] or [[genes[name]]])
            genes[name] = chance.choice(side if isinstance(self.choices[name], Subset) else side[:2])
        return self.changed(mother, genes)

    def cuts(self, options: Options) -> dict[tuple[str, str], Options]:
        """Each way to take a step's worth of hidden units, or one input, from a network, by what it takes."""
        changes: dict[tuple[str, str], dict[str, object]] = {}
        for name in filter(self.choices.__contains__, self._codec.prunable):
            lower, _ = _steps(self.choices[name], value := getattr(options, name))
            taken = value.split(",") if isinstance(self.choices[name], Subset) else [""]
            changes |= {(name, each): {name: left} for each, left in zip(taken, lower, strict=False)}
        return {cut: found for cut, change in changes.items() if (found := self.changed(options, change))}

    def _accepted(self, options: Options, changes: Mapping[str, object]) -> Options | None:
        return self._resolved(**{**self.of(options), **changes})

    def _resolve(self, **genes: object) -> Options | None:
        """As a command would with these after `-O`, since a codec may fit other options to them."""
        try:
            if self.settings.attachments.model is None:
                options = {**self.settings.options, **genes}
                found = Settings(self._codec.name, self.settings.level, options).resolve(self._head)[1]
            else:
                found = parse_options(self._codec, msgspec.structs.asdict(self.given) | genes)
        except StreamdError:
            return None
        return found if self._codec.loss(found) == self._loss else None

    def _within_memory(self, options: Options) -> Options:
        """Takes the smallest change that is enough, or else the one that saves the most, and goes on."""
        while (needed := self.memory(options)) > self._max_memory:
            others = [
                found
                for name, choices in self.choices.items()
                for side in _steps(choices, getattr(options, name))
                for value in side
                if (found := self._accepted(options, {name: value})) and self.memory(found) < needed
            ]
            if not others:
                raise StreamdError(
                    f"the {self._codec.name} codec needs at least {needed >> 20} MiB, and --max-memory "
                    f"allows {self._max_memory >> 20} MiB; a lower segment_size or chunk_size may need less"
                )
            fitting = [each for each in others if self.memory(each) <= self._max_memory]
            options = max(fitting, key=self.memory) if fitting else min(others, key=self.memory)
        return options


def _steps(choices: Sequence[Any], value: Any) -> tuple[list[Any], list[Any]]:
    """The values below and above one, nearest first. For a subset, a member less and one more."""
    if isinstance(choices, Subset):
        members = value.split(",") if value else []
        fewer = [",".join(each for each in members if each != gone) for gone in members]
        return fewer, [",".join([*members, new]) for new in choices if new not in members]
    if value in choices:
        at = choices.index(value)
        return list(choices[:at])[::-1], list(choices[at + 1 :])
    return [each for each in choices if each < value][::-1], [each for each in choices if each > value]
