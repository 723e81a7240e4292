"""Translates with the exported model in this folder, without nmt-jax.

    pip install jax flatbuffers sentencepiece
    python translate.py < source.txt

Each function is `search(weights, tokens[batch, length], lengths[batch]) -> (tokens, scores)`, for any batch size.
"""

import collections
import io
import json
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import sentencepiece

_DTYPES = {"F32": jnp.float32, "BF16": jnp.bfloat16, "I8": jnp.int8}


def read_weights(file: Path) -> dict[str, jax.Array]:
    """Reads a safetensors file: the size of a JSON header, the header, and the arrays."""
    content = memoryview(file.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    return {
        name: jnp.asarray(
            np.frombuffer(content[start:][slice(*entry["data_offsets"])], _DTYPES[entry["dtype"]])
        ).reshape(entry["shape"])
        for name, entry in json.loads(bytes(content[8:start])).items()
        if name != "__metadata__"
    }


class Tokenizer:
    """Splits text with SentencePiece, or else at white space. A token's id is its index in tokens.json."""

    def __init__(self, folder: Path, entry: dict[str, Any], tokens: dict[str, list[str]]) -> None:
        self.source, self.target = (
            entry[name] and sentencepiece.SentencePieceProcessor(model_proto=(folder / entry[name]).read_bytes())
            for name in ("source_model", "target_model")
        )
        ids = {token: index for index, token in enumerate(tokens["source"])}
        self.tokens, self.control_tokens = tokens["target"], set(entry["silent"])
        self.tidy_spaces = entry["tidy_spaces"]
        self.text_ids = {token: index for token, index in ids.items() if token not in self.control_tokens}
        target_ids = {token: index for index, token in enumerate(self.tokens)}  # The sides share these two ids.
        self.eos, self.unknown = target_ids[entry["end"]], target_ids.get(entry["unknown"], -1)
        self.prefix = [ids[token] for token in entry["source_prefix"]]

    def encode(self, text: str) -> list[int]:
        """Returns the ids of `text`, without EOS."""
        pieces = self.source.encode(text, out_type=str) if self.source else text.split()
        return [*self.prefix, *(self.text_ids.get(piece, self.unknown) for piece in pieces)]

    def decode(self, ids: list[int]) -> str:
        pieces = [self.tokens[index] for index in ids[: ids.index(self.eos)]]
        pieces = [piece for piece in pieces if piece not in self.control_tokens]
        text = self.target.decode_pieces(pieces) if self.target and pieces else " ".join(pieces)
        return text.replace("\u2581", " ").strip() if self.tidy_spaces else text


class ExportedModel:
    """The weights, tokenizer and compiled search functions of an export."""

    def __init__(self, folder: Path) -> None:
        manifest = json.loads((folder / "export.json").read_bytes())
        if jax.__version_info__ < tuple(map(int, manifest["jax_version"].split(".")[:3])):
            needed = f"jax>={manifest['jax_version']}"
            raise ImportError(f'This export needs a newer JAX: pip install "{needed}", or export it again.')
        self.weights = read_weights(folder / manifest["weights"])
        self.vocab = Tokenizer(folder, manifest["tokenizer"], json.loads((folder / manifest["tokens"]).read_bytes()))
        self.functions = {
            int(length): jax.jit(jax.export.deserialize(bytearray((folder / name).read_bytes())).call)
            for length, name in manifest["functions"].items()
        }

    def translate(self, lines: list[str], batch_size: int = 16) -> list[str]:
        longest, by_bucket = max(self.functions), collections.defaultdict(list)
        for index, ids in enumerate(map(self.vocab.encode, lines)):
            if len(ids) >= longest:
                print(f"Line {index + 1} is cut to its first {longest} tokens.", file=sys.stderr)
            if lines[index].strip():
                ids = [*ids[: longest - 1], self.vocab.eos]
                by_bucket[min(length for length in self.functions if length >= len(ids))].append((index, ids))
        translations = [""] * len(lines)
        for length, rows in by_bucket.items():
            size = min(batch_size, len(rows))
            for start in range(0, len(rows), size):
                tokens, lengths = np.zeros((size, length), np.int32), np.zeros(size, np.int32)
                for row, (_, ids) in enumerate(rows[start : start + size]):
                    tokens[row, : len(ids)], lengths[row] = ids, len(ids)
                outputs, _ = self.functions[length](self.weights, tokens, lengths)
                for (index, _), ids in zip(rows[start : start + size], outputs.tolist(), strict=False):
                    translations[index] = self.vocab.decode(ids)
                    if self.vocab.unknown in ids[: ids.index(self.vocab.eos)]:
                        print(f"Line {index + 1} has a gap, where the model wrote its unknown token.", file=sys.stderr)
        return translations


if __name__ == "__main__":
    try:
        model = ExportedModel(Path(__file__).parent)
    except ImportError as error:
        sys.exit(str(error))
    source = [line.rstrip("\r\n") for line in io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", newline="\n")]
    sys.stdout.buffer.writelines(f"{line}\n".encode() for line in model.translate(source))
