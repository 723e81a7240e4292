"""What `transformers` gave for a tiny random model of each family. `references.tar.xz` holds the models and results.

To record them again, install the `peers` extra and run `python -m tests.checkpoints.pretrained.references`.
"""

import tarfile
import tempfile
from pathlib import Path

import numpy as np

from tests import helpers
from tests.checkpoints.pretrained import handmade, published

ARCHIVE = Path(__file__).with_name("references.tar.xz")
DIRECTIONS = published.DIRECTIONS | {"madlad": ("en", "es", None)}
_PAIRS = list(helpers.pairs(12, seed=5))
_LONG = " ".join(target for _, target in _PAIRS)  # Its distances reach the last bucket of a relative bias.
SOURCES, TARGETS = map(list, zip(*_PAIRS[:3], (f"{_PAIRS[0][0]} {_LONG}", _LONG), strict=True))
STRIDE = 4  # The logits of every fourth target token are kept, so that the archive stays small.


def record(family, folder):
    """Saves the family's model in `folder`, and beside it the token ids and logits of `SOURCES` and `TARGETS`."""
    import torch
    import transformers

    if family == "madlad":
        handmade.write_madlad(folder)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).eval()
    else:
        model, tokenizer = published.build(family, folder)
    prefix = published.SOURCE_PREFIXES.get(family, "")
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "embed_positions" not in name:
                weight.copy_((weight * 32).round() / 32)  # Few distinct values compress well.
        model.save_pretrained(folder)
        pairs = zip(SOURCES, TARGETS, strict=True)
        inputs = [tokenizer(prefix + source, text_target=target, return_tensors="pt") for source, target in pairs]
        logits = np.concatenate([model(**pair).logits[0] for pair in inputs])
    np.savez(
        folder / "expected.npz",
        source_ids=np.concatenate([pair.input_ids[0] for pair in inputs]),
        target_ids=np.concatenate([pair.labels[0] for pair in inputs]),
        logits=logits[::STRIDE],
    )


def write_archive(file, families, record):
    """Has `record(family, folder)` fill a folder for each family, and packs them into `file`."""

    def without_owner(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tempfile.TemporaryDirectory() as scratch, tarfile.open(file, "w:xz", preset=9) as archive:
        for family in families:
            record(family, Path(scratch, family))
            archive.add(Path(scratch, family), family, filter=without_owner)


if __name__ == "__main__":
    write_archive(ARCHIVE, DIRECTIONS, record)
