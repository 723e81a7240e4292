"""Each imported model is told its languages in the way that it was trained."""

import json

import pytest
import sentencepiece
from etils import epath

from nmt_jax import Translator, UserError
from nmt_jax.checkpoints import pretrained
from nmt_jax.checkpoints.load import with_direction
from nmt_jax.checkpoints.pretrained import m2m100
from nmt_jax.exporters import write_export
from nmt_jax.records import Direction
from nmt_jax.vocab import load_vocabulary
from tests.checkpoints.pretrained import handmade

TEXT = "The cat sees the ɓird."


def tokens_of(vocab, text=TEXT, side="source"):
    return [vocab.tokens[index] for index in vocab.encode([text], side)[0]]


@pytest.fixture(scope="module", params=["spiece.model", "tokenizer.json"])
def madlad(request, tmp_path_factory):
    """The model, and its publisher's SentencePiece model."""
    folder = handmade.write_madlad(tmp_path_factory.mktemp("madlad"))
    if request.param == "tokenizer.json":
        handmade.write_tokenizer_json(folder)
    return pretrained.load(f"hf:{folder}"), sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))


@pytest.mark.parametrize(
    "case",
    "de=de de-AT=de deu_Latn=de en-GB=en fr-CA=fr_CA fr-BE=fr zh-CN=zh zh-TW=zh_Hant ru-RU=ru ru-Latn=ru_Latn "  # noqa: SIM905
    "arb_Arab=ar tl=fil nb=no".split(),
)
def test_madlad_reads_the_target_token_as_its_publisher_cuts_it(madlad, case):
    (model, publishers), (tag, code) = madlad, case.split("=")
    vocab = load_vocabulary("imported", model.vocab.to_bytes()).for_direction(Direction("", tag))
    assert vocab.encode([TEXT]) == [publishers.encode(f"<2{code}> {TEXT}", add_eos=True)]
    assert vocab.encode([TEXT], "target") == [publishers.encode(TEXT, add_eos=True)]


def test_madlad_takes_its_token_as_a_prefix_and_never_from_the_text(madlad):
    vocab = madlad[0].vocab.for_direction(Direction(prefix="<2de>"))
    assert tokens_of(vocab) == tokens_of(madlad[0].vocab.for_direction(Direction("", "de")))
    assert "<2fr>" not in tokens_of(vocab, "<2fr> cat")
    assert vocab.decode(vocab.encode(["<2fr> cat"])[0], "source") == "<2fr> cat"


@pytest.mark.parametrize(("tag", "message"), [("", "needs target_lang"), ("ca", "no token for this language")])
def test_madlad_refuses_a_target_that_it_cannot_be_told(madlad, tag, message):
    with pytest.raises(UserError, match=message):  # <2CA> is Canada, and not Catalan.
        madlad[0].vocab.for_direction(Direction("en", tag))


def test_madlad_learns_a_new_language_in_the_same_form(madlad):
    assert tokens_of(madlad[0].vocab.with_languages(Direction("en", "lad")))[:2] == ["▁", "<2lad>"]


def test_an_export_of_madlad_keeps_its_tokens(tmp_path):
    model = pretrained.load(f"hf:{handmade.write_madlad(tmp_path / 'madlad')}")
    write_export(with_direction(model, Direction("en", "de")), epath.Path(tmp_path / "exported"), "ctranslate2")
    tokenizer = json.loads((tmp_path / "exported/ctranslate2.json").read_bytes())["tokenizer"]
    assert (tokenizer["source_prefix"], tokenizer["languages"]["fr"]) == (["▁", "<2de>"], "<2fr>")
    german, french = (Translator(tmp_path / "exported", target_lang=tag).score([TEXT], [TEXT]) for tag in (None, "fr"))
    assert german != french


@pytest.mark.parametrize("sign", ["none", "file", "class", "sizes"])
def test_small100_has_the_target_token_on_the_source_and_m2m100_has_both(sign, tmp_path, monkeypatch):
    handmade.write_with_vocab_json(tmp_path, "m2m_100")
    if sign == "file":
        (tmp_path / "tokenization_small100.py").write_text("raise SystemExit('This is never run.')")
    if sign == "class":
        handmade.update_json(tmp_path / "tokenizer_config.json", tokenizer_class="SMALL100Tokenizer")
    if sign == "sizes":
        monkeypatch.setattr(m2m100, "_SMALL100_SIZES", {"decoder_layers": 1, "d_model": handmade.WIDTH})
    vocab = pretrained.load(f"hf:{tmp_path}").vocab.for_direction(Direction("en", "es"))
    expected = [["__en__", "</s>"], ["__es__", "</s>"]] if sign == "none" else [["__es__", "</s>"], ["</s>"]]
    assert [tokens_of(vocab, "", side) for side in ("source", "target")] == expected


@pytest.mark.parametrize("tag", ["sat", "sat-Olck", "sat_Olck", "sat_Beng"])
def test_santali_gets_the_token_that_nllb_has_for_it(tag, tmp_path):
    vocab = pretrained.load(f"hf:{handmade.write_nllb(tmp_path, ['ben_Beng', 'eng_Latn', 'sat_Beng'])}").vocab
    for ready in (vocab.for_direction(Direction("en", tag)), vocab.with_languages(Direction("en", tag))):
        assert (ready.size, tokens_of(ready, side="target")[0]) == (vocab.size, "sat_Beng")


def test_a_model_with_the_corrected_code_for_santali_keeps_it(tmp_path):
    vocab = pretrained.load(f"hf:{handmade.write_nllb(tmp_path, ['eng_Latn', 'sat_Beng', 'sat_Olck'])}").vocab
    assert tokens_of(vocab.for_direction(Direction("en", "sat-Olck")), side="target")[0] == "sat_Olck"


def test_a_flores_code_that_the_model_lacks_is_refused_or_added(nllb):
    vocab = pretrained.load(f"hf:{nllb}").vocab
    with pytest.raises(UserError, match=r"no token for this language\. It has arb_Arab"):
        vocab.for_direction(Direction("en", "arb_Latn"))
    assert vocab.with_languages(Direction("en", "arb_Latn")).tokens[vocab.size :] == ("arb_Latn",)


@pytest.mark.parametrize(("name", "prefix"), [("flan-t5-large", "translate English to German:"), ("other", "")])
def test_a_t5_that_lists_no_task_gets_the_instruction_or_a_warning(name, prefix, tmp_path, caplog):
    model = pretrained.load(f"hf:{handmade.write_madlad(tmp_path / name, control_tokens=[])}")
    vocab = with_direction(model, Direction("en", "de")).vocab
    assert vocab.encode([TEXT]) == model.vocab.encode([f"{prefix} {TEXT}"])
    assert ("no token or known prefix by which to ask for de" in caplog.text) == (not prefix)


def test_a_vocabulary_without_a_piece_before_its_tokens_is_stored_as_in_format_1(nllb):
    cues = json.loads(pretrained.load(f"hf:{nllb}").vocab.to_bytes())["cues"]
    assert list(cues) == ["marks", "form", "codes", "instruction", "instructed"]
