"""Reads a language model's tokenizer, chat template and EOS tokens, and chooses its style of prompt."""

import contextlib
import dataclasses

from nmt_jax.checkpoints.inventory import HF_MANIFEST
from nmt_jax.checkpoints.pretrained.repository import Repository
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.vocab import chat_template, prompts
from nmt_jax.vocab.prompted import PROBE, PromptedVocabulary
from nmt_jax.vocab.tokenizer_json import PromptText

_GEMMA_END_OF_TURN = "<end_of_turn>"


def read(repository: Repository, rows: int) -> PromptedVocabulary:
    """Returns the vocabulary of a model that has `rows` embeddings."""
    template = _chat_template(repository)
    names = [repository.origin()["origin.model"], repository.config.typed("_name_or_path", str, "")]
    style = repository.json(HF_MANIFEST, optional=True).typed("style", str, "")
    vocab = PromptedVocabulary(
        _text_of(repository, "tokenizer.json"),
        rows,
        eos_ids=(),
        chat_template=template,
        special_tokens=_special_tokens(repository),
        style=style if style in prompts.STYLES else prompts.choose_style(names, template),
    )
    try:
        tokenizer = vocab.tokenizer
    except ValueError as error:
        raise UserError(
            f"{repository.name}: its tokenizer.json cannot be used ({error!s:.200}). Save the model with its own."
        ) from None
    for name in ("bos_token", "eos_token"):  # A template needs them, and tokenizer_config.json may be missing.
        index = repository.generation.typed(f"{name}_id", int | list[int], -1)
        if name not in vocab.special_tokens and isinstance(index, int) and 0 <= index < rows:
            vocab = dataclasses.replace(vocab, special_tokens={**vocab.special_tokens, name: tokenizer.tokens[index]})
    stated = repository.generation.typed("eos_token_id", int | list[int], [])
    candidates = [_end_of_turn(vocab), tokenizer.id_of(vocab.special_tokens.get("eos_token", ""))]
    candidates += stated if isinstance(stated, list) else [stated]
    eos_ids = tuple(dict.fromkeys(index for index in candidates if index is not None and 0 <= index < rows))
    if not eos_ids:
        raise repository.generation.damaged("it has no eos_token_id within the vocabulary")
    return dataclasses.replace(vocab, eos_ids=eos_ids)


def _text_of(repository: Repository, file: str) -> str:
    with reading.open_bytes(str(repository.file(file))) as stream:
        return stream.read().decode(errors="replace")


def _chat_template(repository: Repository) -> str:
    """Returns the template from whichever file the version of `transformers` put it in, or "" if there is none."""
    if repository.find("chat_template.jinja"):
        if not (text := _text_of(repository, "chat_template.jinja")).strip():
            raise UserError(f"{repository.name}: its chat_template.jinja is empty. Download or save the model again.")
        return text
    for file in ("tokenizer_config.json", "chat_template.json"):
        template = repository.json(file, optional=True).typed("chat_template", str | list[dict[str, str]], "")
        if isinstance(template, list):
            template = next((each.get("template") for each in template if each.get("name") == "default"), "")
        if template:
            return str(template)
    return ""


def _special_tokens(repository: Repository) -> dict[str, str]:
    stated = repository.json("special_tokens_map.json", optional=True) | repository.json(
        "tokenizer_config.json", optional=True
    )
    texts = {name: token.get("content") if isinstance(token, dict) else token for name, token in stated.items()}
    return {
        name: str(texts[name])
        for name in ("bos_token", "eos_token", "pad_token", "unk_token")
        if isinstance(texts.get(name), str)
    }


def _end_of_turn(vocab: PromptedVocabulary) -> int | None:
    """Returns the control token that the chat template writes after an answer."""
    if not (prompts.STYLES[vocab.style].is_chat and vocab.chat_template):
        return None
    if prompts.has_structured_content(vocab.chat_template):
        return vocab.tokenizer.id_of(_GEMMA_END_OF_TURN)
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": PROBE}]
    with contextlib.suppress(prompts.ChatTemplateError):  # It is reported if a prompt needs the template.
        text = chat_template.render(vocab.chat_template, messages, vocab.special_tokens, add_generation_prompt=False)
        (ids,) = vocab.tokenizer.encode([PromptText(text.partition(PROBE)[2], ())])
        return next((index for index in ids if index in vocab.tokenizer.control_ids), None)
    return None
