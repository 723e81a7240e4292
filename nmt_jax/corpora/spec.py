"""Parses the CORPUS strings that users type and configs store."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence

from nmt_jax import streams
from nmt_jax.corpora import file_sets, formats
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading, url_secrets
from nmt_jax.text import languages

TFDS_PREFIX = "tfds:"
PROBLEM_PREFIX = "problem:"

_LANGUAGE_TAG = r"[A-Za-z]{2,3}(?:[-_][A-Za-z\d]{2,8})*(?:@[A-Za-z]+)?"
_WITH_DIRECTION = re.compile(rf"({_LANGUAGE_TAG}):({_LANGUAGE_TAG}):(.+)")


def is_direction(text: str) -> bool:
    """Whether `text` begins with two language tags such as `en:de`, so that it can precede a CORPUS."""
    return bool(_WITH_DIRECTION.fullmatch(f"{text}:CORPUS"))


@dataclasses.dataclass(frozen=True)
class CorpusSpec:
    """A parsed CORPUS, with the languages, columns and encoding in which to read it.

    A CORPUS is an optional direction, such as `en:de:`, and then one of these locations:

        FILE
        SOURCE,TARGET[,REFERENCE…][,ROLE=FILE…]
        tfds:NAME[/CONFIG][:VERSION]:SPLIT
        problem:NAME:SPLIT[/N][:FOLDER]

    A file is a path, a URL or `ARCHIVE#MEMBER`. A local folder or a glob stands for its files.
    `str(spec)` gives the CORPUS back.
    """

    location: str  # The CORPUS without its direction.
    direction: tuple[str, ...] = ()  # The source and target language that precede the location, if any do.
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)

    @classmethod
    def parse(cls, corpus: str, options: ReadOptions | None = None) -> "CorpusSpec":
        """Parses a CORPUS. Its direction overrides the languages of `options`, as suffixes do in a multilingual run."""
        corpus, options = url_secrets.redact(corpus), options or ReadOptions()
        match = _WITH_DIRECTION.fullmatch(corpus)
        spec = cls(match[3], (match[1], match[2]), options) if match else cls(corpus, (), options)
        if pair := spec.named_languages if options.multilingual else spec.direction:
            options = dataclasses.replace(options, source_lang=pair[0], target_lang=pair[1])
            return dataclasses.replace(spec, options=options)
        return spec

    def __str__(self) -> str:
        return ":".join([*self.direction, self.location])

    @property
    def is_tfds(self) -> bool:
        return self.location.startswith(TFDS_PREFIX)

    @property
    def is_problem(self) -> bool:
        return self.location.startswith(PROBLEM_PREFIX)

    @property
    def is_published(self) -> bool:
        """Whether it is fetched by name or by URL, and so is the same from any directory."""
        return self.is_tfds or self.is_problem or paths.is_url(self.location)

    @property
    def dataset(self) -> str:
        """The NAME of a `tfds:` or `problem:` corpus. It is "" for files."""
        return re.split("[:/]", self.location)[1] if self.is_tfds or self.is_problem else ""

    @property
    def short_name(self) -> str:
        """A name for a folder: that of the data set, or the first file's without its suffixes."""
        return paths.plain_name(self.files[0] if self.files else self.dataset).stem

    @property
    def files(self) -> tuple[str, ...]:
        """The only file, or those of the source, the target and further references. A data set has none."""
        return self._parts[0]

    @property
    def stream_files(self) -> Mapping[str, str]:
        """The file of each further stream, such as `source_factor1`, by the stream's name."""
        return self._parts[1]

    @property
    def all_files(self) -> tuple[str, ...]:
        return (*self.files, *self.stream_files.values())

    @property
    def outer_files(self) -> tuple[str, ...]:
        """The paths and URLs that are opened: `all_files`, with each archive in the place of its member."""
        return tuple(paths.split_member(file)[0] for file in self.all_files)

    @property
    def is_file_set(self) -> bool:
        """Whether it is a folder or a glob, or one for each side. Prepared data or a Paratext project is neither."""
        return bool(self.files) and all(map(file_sets.is_file_set, self.all_files))

    def expand(self) -> tuple[Sequence["CorpusSpec"], Sequence[str]]:
        """Returns the corpora of a folder or a glob, and the files in it that are no corpus. They are listed once."""
        return self._expansion

    @property
    def is_several_files(self) -> bool:
        return len(self.all_files) > 1

    @property
    def is_translation_memory(self) -> bool:
        """Whether its suffix, or that of a file in it, is that of a format that states its languages, such as TMX."""
        if self.is_file_set:
            return any(part.is_translation_memory for part in self.expand()[0])
        file_format = formats.for_suffix(paths.plain_name(self.location.lower().removesuffix(".zip")).suffix)
        return bool(file_format and file_format.read_languages)

    @property
    def suffix_languages(self) -> tuple[str, ...]:
        """The two languages of files that are named like `a.en,a.de`, or nothing."""
        codes = tuple(paths.plain_name(file).suffix[1:] for file in self.files[:2])
        return codes if len(set(codes)) == 2 and all(map(languages.primary, codes)) else ()

    @property
    def named_languages(self) -> tuple[str, ...]:
        """The two languages that the CORPUS names, by its direction or else by its suffixes, or nothing."""
        return self.direction or self.suffix_languages

    def map_files(self, rename: Callable[[str], str]) -> "CorpusSpec":
        """Returns the same corpus with `rename(file)` for each of its files."""
        if not self.files:
            return self
        further = [f"{stream}={rename(file)}" for stream, file in self.stream_files.items()]
        location = ",".join([*map(rename, self.files), *further])
        return dataclasses.replace(self, location=url_secrets.redact(location))

    def check_files_exist(self) -> None:
        """Refuses a list of files of which one is missing. The message mentions the commas, which may be the cause."""
        if not all(self.all_files):
            raise UserError(
                f"{self.location!r} has an empty file name. Write SOURCE,TARGET with no space after the comma."
            )
        for file in self.outer_files:
            if not paths.is_url(file) and not paths.path(file).exists():
                hint = " In an address, write a comma as %2C." if any(map(paths.is_url, self.all_files)) else ""
                raise UserError(
                    f"{reading.no_such_file(file)} The commas of {self.location} are taken to part "
                    f"{len(self.all_files)} files.{hint}"
                )

    @functools.cached_property
    def _expansion(self) -> tuple[Sequence["CorpusSpec"], Sequence[str]]:
        corpora, left_out = file_sets.expand(self.all_files, self.options.source_lang, self.options.target_lang)
        roles = [*[""] * len(self.files), *(f"{stream}=" for stream in self.stream_files)]
        locations = (",".join(map(str.__add__, itertools.chain(roles, [""]), files)) for files in corpora)
        return [dataclasses.replace(self, location=location) for location in locations], left_out

    @functools.cached_property
    def _parts(self) -> tuple[tuple[str, ...], Mapping[str, str]]:
        """The files and the stream files. They are split on demand, since a comma's meaning depends on what exists."""
        location = self.location
        if self.is_tfds or self.is_problem:
            return (), {}
        if "," not in location:
            return (location,), {}
        if paths.in_bucket(location) and not paths.is_url(location) and paths.path(location).exists():
            return (location,), {}
        parts = paths.split_at_commas(location)
        if len(parts) == 1:
            return (location,), {}
        files, stream_files = streams.assign_roles(parts)
        return tuple(file.strip() for file in files), stream_files
