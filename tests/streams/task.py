"""Names the files of the `stream_task` fixture as corpora."""

from tests import helpers

INPUTS = {"source2": "verb", "source_factor": "number"}
ALL = {**INPUTS, "target_factor": "pos", "alignment": "align"}


def files(folder, split, roles=ALL, sides=("en", "es")):
    named = [f"{role}={folder / split}.{suffix}" for role, suffix in roles.items()]
    return ",".join([*(f"{folder / split}.{side}" for side in sides), *named])


def flags(folder, **overrides):
    settings = {**helpers.TINY, "vocab.size": 330, "data.drop_dev_overlap": False, **overrides}
    return [f"--train={files(folder, 'train')}", f"--dev={files(folder, 'dev')}", *helpers.flags_of(settings)]
