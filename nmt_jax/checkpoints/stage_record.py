"""`stages/stages.json` of a workdir: what the stages before a run have done, as in back-translation."""

import dataclasses
from typing import Any

from etils import epath

from nmt_jax.errors import check_format
from nmt_jax.io import reading, writing

FORMAT_VERSION = 1


@dataclasses.dataclass
class Stage:
    """The names of the fields are part of the stored format."""

    seconds: float = 0.0  # Over all the commands that have worked on it.
    summary: str = ""  # What came of it. It is "" until the stage is done.
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)  # What later stages need to know.


@dataclasses.dataclass
class StageRecord:
    """The names of the fields are part of the stored format."""

    inputs: dict[str, Any]  # All that the stages' results follow from, by its name in a message.
    corpus: str  # The name of the file that they make for the run. It is unique, and so shows which run is theirs.
    minutes: float  # For all stages and the run together, or 0.
    settings: str  # A hash of those of the command that began the job.
    stages: dict[str, Stage] = dataclasses.field(default_factory=dict)  # By their titles, in order.

    @classmethod
    def read(cls, file: epath.Path) -> "StageRecord | None":
        """Returns None if the file is missing, or is not ours."""
        if not reading.is_json_with(file, "format_version", "stages", "corpus"):
            return None
        fields = reading.read_json(file)
        check_format(file, fields.pop("format_version"), FORMAT_VERSION)
        return cls.from_fields(fields)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "StageRecord":
        """Undoes `dataclasses.asdict`."""
        return cls(**{**fields, "stages": {title: Stage(**stage) for title, stage in fields["stages"].items()}})

    def write(self, file: epath.Path) -> None:
        writing.write_json(file, {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})

    def made_one_of(self, corpora: tuple[str, ...]) -> bool:
        """Returns whether the stages' corpus is among those of a run, which may have moved since."""
        return any(name.endswith(self.corpus) for name in corpora)
