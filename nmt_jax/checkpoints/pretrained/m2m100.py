"""M2M-100 and its student SMaLL-100. The language tokens follow the pieces of vocab.json, in a fixed order."""

import re

from nmt_jax.checkpoints.inventory import HF_MANIFEST
from nmt_jax.checkpoints.pretrained import bart, tokenizers
from nmt_jax.checkpoints.pretrained.mapping import Converted
from nmt_jax.checkpoints.pretrained.repository import Repository
from nmt_jax.vocab.imported import ImportedVocabulary
from nmt_jax.vocab.language_tokens import LanguageTokens

_CODES = {
    "m2m100": "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr "
    "ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps "
    "pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu",
    "wmt21": "en ha is ja cs ru zh de",
}
_SMALL100_SIZES = {"encoder_layers": 12, "decoder_layers": 3, "d_model": 1024, "vocab_size": 128112}


def read(repository: Repository) -> Converted:
    """Converts an M2M-100 or SMaLL-100 model."""
    tokenizer_config = repository.json("tokenizer_config.json", optional=True)
    code_list = tokenizer_config.typed("language_codes", str, "m2m100")
    if code_list not in _CODES:
        raise tokenizer_config.damaged(f"language_codes is {code_list!r}, and not {' or '.join(_CODES)}")
    ids = tokenizers.vocab_json(repository)
    language_ids = {f"__{code}__": index for index, code in enumerate(_CODES[code_list].split(), len(ids))}
    model = tokenizers.sentencepiece_file(repository, "sentencepiece.bpe.model").model
    tokenizer = tokenizers.Tokenizer(model, ids | language_ids, ["<s>", "<pad>", *language_ids])
    tokenizer = tokenizers.with_added(tokenizer, repository)
    codes = tuple(match[1] for token in tokenizer.special if (match := re.fullmatch(r"__(\w+)__", token)))
    language_tokens = LanguageTokens("target" if _is_small100(repository) else "both", "__{}__", codes)
    settings, weights = bart.read(repository, norm_first=True, positions="fairseq")
    vocab = ImportedVocabulary(
        **tokenizer.vocabulary_fields(repository, weights["embedding.matrix"].shape[0]), language_tokens=language_tokens
    )
    return Converted({**settings, "decode.length_ratio": 3.0}, vocab, weights)


def _is_small100(repository: Repository) -> bool:
    """Whether this is SMaLL-100, which reads the target language's token before the source, and writes none.

    No setting says so. Its publisher ships a tokenizer class beside the weights, and a copy that was saved with that
    class names it. A copy with neither is known by its sizes, which no M2M-100 has.
    """
    return (
        repository.find("tokenization_small100.py") is not None
        or repository.json(HF_MANIFEST, optional=True).get("language_marks") == "target"
        or repository.tokenizer_class() == "SMALL100Tokenizer"
        or all(repository.config.get(key) == size for key, size in _SMALL100_SIZES.items())
    )
