"""M2M-100. Its language tokens follow the pieces of vocab.json, in an order that no file need state."""

import re

from nmt_jax.pretrained import bart, tokenizers
from nmt_jax.pretrained.mapping import Mapped
from nmt_jax.pretrained.repository import Repository
from nmt_jax.vocab.cues import Cues
from nmt_jax.vocab.imported import Imported

_CODES = {
    "m2m100": "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr "
    "ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps "
    "pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu",
    "wmt21": "en ha is ja cs ru zh de",
}


def read(repository: Repository) -> Mapped:
    settings, weights = bart.read(repository, norm_first=True, positions="fairseq")
    ids = repository.json("vocab.json")
    codes = _CODES[repository.json("tokenizer_config.json", optional=True).get("language_codes", "m2m100")].split()
    marks = {f"__{code}__": index for index, code in enumerate(codes, len(ids))}
    model = tokenizers.sentencepiece_file(repository, "sentencepiece.bpe.model").model
    tokenizer = tokenizers.with_added(tokenizers.Tokenizer(model, ids | marks, ["<s>", "<pad>", *marks]), repository)
    codes = [found[1] for token in tokenizer.special if (found := re.fullmatch(r"__(\w+)__", token))]
    fields = tokenizer.fields(repository, weights["embedding.matrix"].shape[0])
    vocab = Imported(**fields, cues=Cues("both", "__{}__", tuple(codes)))
    return Mapped({**settings, "decode.length_ratio": 3.0}, vocab, weights)
