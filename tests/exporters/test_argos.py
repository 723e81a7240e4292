"""The Argos package, run as Argos Translate runs one."""

import json
import zipfile

import ctranslate2
import sentencepiece

from nmt_jax import Translator
from tests import helpers


def test_its_parts_alone_give_our_translations(cli, trained, task, tmp_path):
    cli("export", f"--model={trained}", "--format=argos", f"--output={tmp_path / 'animals.argosmodel'}")
    zipfile.ZipFile(tmp_path / "animals.argosmodel").extractall(tmp_path / "installed")
    (package,) = (tmp_path / "installed").iterdir()
    metadata = json.loads((package / "metadata.json").read_text())
    assert [metadata[key] for key in ("from_code", "to_code", "to_name", "target_prefix")] == [
        "en",
        "es",
        "Spanish",
        "",
    ]

    lines = helpers.read_lines(task / "test.en")
    ours = Translator(trained).translate(lines, beam=1, as_is=True)
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(package / "sentencepiece.model"))
    results = ctranslate2.Translator(str(package / "model")).translate_batch(
        pieces.encode(lines, out_type=str), replace_unknowns=True, beam_size=1
    )
    assert [pieces.decode_pieces(result.hypotheses[0]) for result in results] == ours


def test_what_argos_cannot_run_is_refused(cli, trained, nllb, tmp_path):
    assert (
        "ends in .argosmodel"
        in cli("export", f"--model={trained}", "--format=argos", f"--output={tmp_path}", status=2).err
    )
    flags = "--source_lang=en", "--target_lang=es", "--format=argos", f"--output={tmp_path / 'a.argosmodel'}"
    assert "before the source" in cli("export", f"--model=hf:{nllb}", *flags, status=2).err
    assert not list(tmp_path.iterdir())
