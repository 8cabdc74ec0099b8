"""Finds the installed codecs, and turns a user's choices into a codec with its options."""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from streamd.codecs import choice, discovery
from streamd.codecs.attachments import Attachments
from streamd.codecs.choice import Candidate
from streamd.codecs.primed import Model, load_model
from streamd.sdk import HEAD_SIZE, LEVELS, Codec, Level, Options, Source, StreamdError
from streamd.validation import in_plain_words

_LEAST_FOR_CONTEST = 8 << 10
"""Fewer bytes may be the first flush of a stream, and show only what it costs each codec to start."""


def commands(own: Sequence[str] = ()) -> dict[str, str]:
    """Where to import each command that plugins add to streamd's `own`."""
    found = discovery.find_all("command")
    for name in found.keys() & own:
        clash = StreamdError("streamd already has one of that name")
        discovery.report(f"command {name!r}", found.pop(name).distribution, clash)
    return {name: offer.value for name, offer in found.items()}


def command_named(name: str) -> Any:
    """A plugin's click command, or None if there is none that can be imported."""
    import click  # the library starts faster without it

    if (offer := discovery.find("command", name)) is None:
        return None
    try:
        if not isinstance(command := pkgutil.resolve_name(offer.value), click.Command):
            raise StreamdError(f"{offer.value} is not a click command")
        return command
    except (Exception, SystemExit) as error:
        discovery.report(f"command {name!r}", offer.distribution or "streamd", error)
        return None


def source_named(kind: str) -> Source[Any]:
    if (offer := discovery.find("source", kind)) is None:
        others = ", ".join(discovery.find_all("source")) or "none"
        raise StreamdError(f"no plugin has a source of the kind {kind!r}; there are: {others}")
    source: Source[Any] = offer.value
    return source


def codecs() -> dict[str, Codec[Any]]:
    return {name: offer.value for name, offer in discovery.find_all("codec").items()}


def codec_named(name: str) -> Codec[Any]:
    if (offer := discovery.find("codec", name)) is None:
        raise StreamdError(f"no codec named {name!r} is installed; there are: {', '.join(codecs())}")
    codec: Codec[Any] = offer.value
    return codec


def distribution_of(codec: Codec[Any]) -> str | None:
    """What to install for a codec, or None if it is built in."""
    offer = discovery.find("codec", codec.name)
    return offer.distribution if offer else None


def versions_of(codec: Codec[Any]) -> dict[int, Codec[Any]]:
    return dict(sorted({each.version: each for each in (*codec.earlier_versions(), codec)}.items()))


def codec_to_decode(name: str, version: int, distribution: str | None) -> Codec[Any]:
    """The codec that a segment's header names."""
    maker = "streamd" if distribution is None else f"the distribution {distribution!r}"
    if (offer := discovery.find("codec", name)) is None:
        remedy = "a newer streamd" if distribution is None else maker
        raise StreamdError(f"no codec named {name!r} is installed; the archive needs {remedy}")
    if offer.distribution != distribution:
        raise StreamdError(
            f"the archive needs the codec {name!r} of {maker}, "
            f"and the one installed is that of {offer.distribution or 'streamd'}"
        )
    versions = versions_of(offer.value)
    if version not in versions:
        raise StreamdError(
            f"the archive needs version {version} of the {name} codec, and the one installed decodes "
            f"version {', '.join(map(str, versions))}; install "
            f"{'a newer' if version > max(versions) else 'an older'} release of {maker}"
        )
    return versions[version]


def codec_for(head: bytes) -> Codec[Any]:
    """The likeliest by its format, with no trial. That is enough to tell where records end."""
    return choice.plausible(head[:HEAD_SIZE], choice.built_in_codecs())[0].codec


def option_names(codec: Codec[Any]) -> tuple[str, ...]:
    """In a header's order. msgspec puts the common ones last, where they would leave no room for more."""
    preset: Options = codec.preset("default")
    return tuple(dict.fromkeys([*Options.__struct_fields__, *preset.__struct_fields__]))


def parse_options(codec: Codec[Any], values: Mapping[str, object]) -> Options:
    """Check a full set of option values. They may be text, as `-O` gives them."""
    kind: type[Options] = type(codec.preset("default"))
    if unknown := [name for name in values if name not in kind.__struct_fields__]:
        known = ", ".join(kind.__struct_fields__)
        raise StreamdError(f"the {codec.name} codec has no option `{unknown[0]}`; there are: {known}")
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        cause = in_plain_words(str(error), msgspec.structs.asdict(codec.preset("default")))
        raise StreamdError(f"bad option for the {codec.name} codec: {cause}") from error


def name_options(codec: Codec[Any], values: Sequence[object]) -> dict[str, object]:
    """A header's option values by name, with the defaults of those that it leaves out."""
    names = option_names(codec)
    if len(values) > len(names):
        raise StreamdError(f"the archive has options that only a newer {codec.name} codec knows")
    defaults = option_defaults(codec)
    left_out = {name: defaults[name] for name in names[len(values) :] if name in defaults}
    return dict(zip(names, values, strict=False)) | left_out


def header_values(codec: Codec[Any], options: Options) -> list[object]:
    """Defaults at the end are left out, so that an earlier release reads what uses no newer option.

    A third party's are all written, since nothing keeps its author from changing a default.
    """
    names = list(option_names(codec))
    defaults = option_defaults(codec) if distribution_of(codec) is None else {}
    while names[-1] in defaults and getattr(options, names[-1]) == defaults[names[-1]]:
        names.pop()
    return [getattr(options, name) for name in names]


def option_defaults(codec: Codec[Any]) -> dict[str, object]:
    """Of the codec's own options."""
    return {
        field.name: field.default_factory() if field.default is msgspec.NODEFAULT else field.default
        for field in msgspec.structs.fields(codec.preset("default"))
        if not field.required and field.name not in Options.__struct_fields__
    }


class Settings(msgspec.Struct, frozen=True):
    """How to compress. A model brings its codec and options. Else, without a name, the content chooses."""

    codec: str | None = None
    level: Level = "default"
    options: Mapping[str, object] = {}
    attachments: Attachments = Attachments()

    def __post_init__(self) -> None:
        if self.level not in LEVELS:
            raise StreamdError(f"no level named {self.level!r}; there are: {', '.join(LEVELS)}")
        if self.codec is not None or self.attachments.model is not None:
            self.resolve(b"")

    @property
    def sample_size(self) -> int:
        """How much of the input's start `resolve` looks at."""
        return HEAD_SIZE if self.codec or self.attachments.model else choice.SAMPLE_SIZE

    @property
    def may_change_codec(self) -> bool:
        """Whether nothing here belongs to one codec."""
        has_own_options = self.options.keys() - Options.__struct_fields__
        return not (self.codec or has_own_options or self.attachments.reference or self.attachments.model)

    def resolve(self, sample: bytes) -> tuple[Codec[Any], Options]:
        """The codec and its options for input that starts with `sample`."""
        chosen, options = self._choose_as_asked(sample)
        return chosen.codec, options

    def choose(self, sample: bytes) -> tuple[Candidate, Options]:
        """For one input. A loss is allowed and not demanded, so a codec that is smaller without it wins."""
        asked = self._choose_as_asked(sample)
        if self.codec or self.attachments.model or len(sample) < _LEAST_FOR_CONTEST or not self.allows_loss:
            return asked
        shared = {name: value for name, value in self.options.items() if name in Options.__struct_fields__}
        exact = Settings(None, self.level, shared).choose(sample)
        if exact[0].codec is asked[0].codec:
            return asked
        head = sample[:HEAD_SIZE]
        return min(asked, exact, key=lambda each: len(each[0].codec.encoder(each[1]).encode(head).payload))

    @property
    def allows_loss(self) -> bool:
        if self.attachments.model is not None:
            codec, options = self.resolve(b"")
            return bool(codec.loss(options))
        codecs = [codec_named(self.codec)] if self.codec else choice.built_in_codecs()
        return bool(self.options) and any(
            codec.loss(self._applied_to(codec, codec.preset(self.level)))
            for codec in codecs
            if not self._objection(codec)
        )

    def _choose_as_asked(self, sample: bytes) -> tuple[Candidate, Options]:
        head = sample[:HEAD_SIZE]
        if self.attachments.model is not None:
            codec, options = self._resolve_model(load_model(self.attachments.model)[0], head)
            chosen = Candidate(codec, head)
        else:
            chosen = Candidate(codec_named(self.codec), head) if self.codec else self._by_content(sample)
            options = self.options_for(chosen)
        if self.attachments.reference is not None and not chosen.codec.takes_reference:
            raise StreamdError(f"the {chosen.codec.name} codec takes no reference")
        return chosen._replace(codec=chosen.codec.with_options(options)), options

    def options_for(self, chosen: Candidate) -> Options:
        codec, head = chosen.codec, chosen.head
        options: Options = codec.fitted(self._applied_to(codec, codec.preset_for(self.level, head)), head)
        return options

    def _by_content(self, sample: bytes) -> Candidate:
        """Options and a reference narrow the choice to the codecs that take them."""
        codecs, head = choice.built_in_codecs(), sample[:HEAD_SIZE]
        able = [codec for codec in codecs if not self._objection(codec)]
        if len(able) in (0, len(codecs)):  # if none is, the winner says what it lacks
            return choice.choose(sample, self.level, codecs)
        claims = {codec: max(codec.chosen_by.get(name, 0) for name in ["", *self.options]) for codec in able}
        claimant = max(able, key=claims.__getitem__)
        if claims[claimant] > 1 or not sample:
            return Candidate(claimant, head)
        best = choice.choose(sample, self.level, codecs)
        if not best.is_announced and claims[claimant]:
            return Candidate(claimant, head)
        if best.codec in able:
            return best
        if not best.is_announced and any(codec.suitability(head) for codec in able):
            return choice.choose(sample, self.level, able)
        raise StreamdError(
            f"this input suits the {best.codec.name} codec, which {self._objection(best.codec)}; "
            f"leave it out, or name the codec {' or '.join(codec.name for codec in able)}"
        )

    def _objection(self, codec: Codec[Any]) -> str | None:
        if lacking := [name for name in self.options if name not in option_names(codec)]:
            return f"has no option `{lacking[0]}`"
        return "takes no reference" if self.attachments.reference and not codec.takes_reference else None

    def _applied_to(self, codec: Codec[Any], options: Options) -> Options:
        return parse_options(codec, {**msgspec.structs.asdict(options), **self.options})

    def _resolve_model(self, model: Model, head: bytes) -> tuple[Codec[Any], Options]:
        """A model keeps the version that it was trained with, since its lessons hold that one's payloads."""
        if self.codec not in (None, model.codec):
            raise StreamdError(f"the model is one of the {model.codec} codec")
        if (codec := versions_of(codec_named(model.codec)).get(model.codec_version)) is None:
            raise StreamdError(
                f"the model is for version {model.codec_version} of the {model.codec} codec, "
                "which the one installed does not have"
            )
        trained = parse_options(codec, model.options)
        options = codec.refitted(self._applied_to(codec, trained), trained, head)
        for name in self.options.keys() - Options.__struct_fields__:
            if getattr(options, name) != getattr(trained, name):
                raise StreamdError(f"the model was trained with {name}={getattr(trained, name)}")
        if (loss := codec.loss(options)) and not codec.loss(self._applied_to(codec, codec.preset("default"))):
            raise StreamdError(f"the model is lossy ({loss}); give the options that it was trained with")
        return codec, options
