"""Small vocabularies of language models."""

import functools

from nmt_jax.vocab.prompted import PromptedVocabulary
from tests.checkpoints.pretrained import language_models


@functools.cache
def prompted_vocabulary(style="chat", template=language_models.CHAT_TEMPLATE, byte_level=True):
    tokenizer = language_models.train_tokenizer(byte_level=byte_level)
    return PromptedVocabulary(
        tokenizer.to_str(), tokenizer.get_vocab_size(), (4, 1), template, {"bos_token": "<bos>"}, style
    )
