"""The `argos` format: one file that Argos Translate, and so LibreTranslate, installs and runs.

It is a zip of a CTranslate2 model, its SentencePiece model and `metadata.json`.
"""

import importlib.metadata
import tempfile
import zipfile
from pathlib import Path

from etils import epath

from nmt_jax import tasks
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.errors import UserError, argument
from nmt_jax.exporters import ctranslate2_folder
from nmt_jax.io import writing
from nmt_jax.text import languages

SUFFIX = ".argosmodel"
_ARGOS_VERSION = "1.9.0"  # The version of Argos Translate that the package declares.
_CODES = {"zh-Hans": "zh", "zh-Hant": "zt", "zh-TW": "zt", "pt-BR": "pb"}  # Where Argos has its own.


def check_output(file: epath.Path) -> None:
    if file.suffix != SUFFIX or file.is_dir():
        raise UserError(f"An Argos package is one file. Give an {argument('output')} that ends in {SUFFIX}.")


def save(file: epath.Path, model: StoredModel, dtype: str | None) -> None:
    """Writes the package, whole or not at all."""
    _check(model)
    spec, special, data = model.vocab.tokenizer_spec(), model.vocab.special, model.config.data
    source, target = (_code(language) for language in (data.source_lang, data.target_lang))
    metadata = {
        "package_version": "1.0",
        "argos_version": _ARGOS_VERSION,
        "from_code": source,
        "from_name": languages.display_name(data.source_lang),
        "to_code": target,
        "to_name": languages.display_name(data.target_lang),
        "target_prefix": "".join(spec.tokens[token] for token in special.forced_prefix),
    }
    version = importlib.metadata.version("nmt-jax")
    readme = f"# {metadata['from_name']} to {metadata['to_name']}\n\nExported by nmt-jax {version}.\n"
    converted = ctranslate2_folder.convert(model, dtype)[0]
    converted.config.add_source_eos = True  # Argos gives CTranslate2 the subwords alone.
    root = f"translate-{source}_{target}-nmt-jax"
    with tempfile.TemporaryDirectory() as folder, writing.replacing(file) as stream:
        converted.save(folder)
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as package:
            package.writestr(f"{root}/metadata.json", writing.json_bytes(metadata))
            package.writestr(f"{root}/README.md", readme)
            package.writestr(f"{root}/sentencepiece.model", spec.source_model or b"")
            for part in sorted(Path(folder).iterdir()):
                package.write(part, f"{root}/model/{part.name}")


def _check(model: StoredModel) -> None:
    spec, data = model.vocab.tokenizer_spec(), model.config.data
    task = tasks.get(data.task)
    task.check_export("ctranslate2")
    if not (data.source_lang and data.target_lang):
        raise UserError(
            f"An Argos package names its languages. Give {argument('source_lang')} and {argument('target_lang')}."
        )
    cause = ""
    if not (task.has_language_pair and spec.source_model and spec.target_model):
        cause = "runs only translation models whose vocabulary is SentencePiece's"
    elif spec.source_prefix or len(model.vocab.special.forced_prefix) > 1:
        cause = "cannot put a prefix or a language's token before the source, as this model needs"
    if cause:
        raise UserError(f"Argos Translate {cause}. Export it with {argument('format', 'ctranslate2')}, or serve it.")


def _code(language: str) -> str:
    standard = languages.standardize(language)
    code = _CODES.get(standard) or languages.primary(standard)
    if not code:
        raise UserError(f"{language} is no language's code, and Argos Translate needs one. Give a tag such as de.")
    return code
