"""A server of a model that was trained in two directions."""

import pytest

import nmt_jax
from tests import helpers

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def both_ways(task, tmp_path_factory):
    """A CTranslate2 export of a model for English to Spanish and back."""
    folder = tmp_path_factory.mktemp("multilingual")
    corpora = f"--train={helpers.corpus(task, 'train')}", f"--train={task / 'train.es'},{task / 'train.en'}"
    helpers.process(
        "train", *corpora, *helpers.flags_of({**helpers.TINY, "train.steps": 300}), f"--workdir={folder}/run"
    )
    return nmt_jax.export(folder / "run", folder / "both", format="ctranslate2")


def test_each_direction_is_served_with_its_own_memory(both_ways, start_server, tmp_path, cli):
    memory = helpers.write_lines(tmp_path / "approved.tsv", ["Guardar\tSave"])
    assert "say which" in cli("serve", f"--model={both_ways}", "--port=0", f"--memory={memory}", status=2).err
    texts = {("en", "es"): "The cat sees the red dog.", ("es", "en"): "El gato ve el perro rojo."}
    with start_server(tmp_path, f"--model={both_ways}", f"--memory=es:en:{memory}") as server:
        assert [(each["code"], each["targets"]) for each in server.call("/languages")[1]] == [
            ("en", ["es"]),
            ("es", ["en"]),
        ]
        assert server.call("/MTRestService/ListSupportedLanguagePairs")[1] == ["en-es", "es-en"]
        for (source, target), text in texts.items():
            expected = nmt_jax.Translator(both_ways, source_lang=source, target_lang=target).translate([text])
            assert expected != [text]
            for stated in (source, "auto"):
                assert server.translate([text], source=stated, target=target)["translatedText"] == expected
        assert server.translate("Guardar", source="es", target="en")["translatedText"] == "Save"
        assert "memory" not in server.translate("Guardar")["origin"]
