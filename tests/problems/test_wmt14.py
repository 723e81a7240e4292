"""The WMT problems need no file that must be downloaded by hand."""

import dataclasses
import importlib
import io
import tarfile

import pytest

from nmt_jax.problems import published, registry
from tests.problems.helpers import read

CZECH = next(problem for problem in published.PROBLEMS if problem.name == "wmt14_en_cs")


def sgml(text):
    return f'<doc docid="news">\n<seg id="1">{text}</seg>\n</doc>'


ARCHIVES = {
    "wmt13/training-parallel-europarl-v7.tgz": {
        "training/europarl-v7.cs-en.en": "The sitting",
        "training/europarl-v7.cs-en.cs": "Zasedání",
    },
    "wmt13/training-parallel-commoncrawl.tgz": {"commoncrawl.cs-en.en": "Home", "commoncrawl.cs-en.cs": "Domů"},
    "wmt14/training-parallel-nc-v9.tgz": {
        "training/news-commentary-v9.cs-en.en": "Gold\ris dear",
        "training/news-commentary-v9.cs-en.cs": "Zlato",
    },
    "wmt19/translation-task/dev.tgz": {
        "dev/newstest2013.en": "A dog",
        "dev/newstest2013.cs": "Pes",
        "dev/newstest2014-csen-ref.en.sgm": sgml("A cat"),
        "dev/newstest2014-csen-src.cs.sgm": sgml("Kočka"),
    },
}


def test_the_czech_problem_reads_the_published_archives(cli, tmp_path, monkeypatch):
    for name, members in ARCHIVES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(tmp_path / name, "w:gz") as archive:
            for member, text in members.items():
                entry = tarfile.TarInfo(member)
                entry.size = len(content := f"{text}\n".encode())
                archive.addfile(entry, io.BytesIO(content))

    def local(corpus):
        return corpus.replace("https://www.statmt.org", str(tmp_path)).replace("https://data.statmt.org", str(tmp_path))

    splits = {split: [local(corpus) for _, corpus in CZECH.sources(split)] for split in registry.SPLITS}
    assert "://" not in str(splits)
    monkeypatch.setitem(registry.PROBLEMS._entries, CZECH.name, dataclasses.replace(CZECH, **splits))
    assert [target for _, target in read(cli, "problem:wmt14_en_cs:train")] == ["Zasedání", "Domů", "Zlato"]
    assert read(cli, "problem:wmt14_en_cs:dev") == [("A dog", "Pes")]
    assert read(cli, "problem:wmt14_en_cs:test") == [("A cat", "Kočka")]


def subsets_of(config):
    """The subsets that TFDS would download for a pair of WMT 2014, by split."""
    pytest.importorskip("tensorflow_datasets")
    wmt, wmt14 = (importlib.import_module(f"tensorflow_datasets.translate.{name}") for name in ("wmt", "wmt14"))
    source = config.removesuffix("-en")
    listed = wmt14.Wmt14Translate._subsets.fget(None)  # A builder would look for its description on the network.
    return {
        str(split): [wmt.DATASET_MAP[name] for name in names if source in wmt.DATASET_MAP[name].sources]
        for split, names in listed.items()
    }


@pytest.mark.full
def test_no_problem_needs_a_manual_download_from_tfds():
    names = [problem.train for problem in published.PROBLEMS if str(problem.train).startswith("tfds:")]
    assert names
    for name in names:
        data_set, config = name.split(":")[1].split("/")
        assert data_set == "wmt14_translate"
        for subsets in subsets_of(config).values():
            assert subsets
            assert not any(subset.get_manual_dl_files(config.removesuffix("-en")) for subset in subsets)


@pytest.mark.full
def test_the_czech_problem_has_the_files_of_tfds_but_for_czeng():
    for split, subsets in zip(registry.SPLITS, subsets_of("cs-en").values(), strict=True):
        expected = {
            f"{subset.get_url('cs')[0]}#{member}".replace("http:", "https:")
            for subset in subsets
            if subset.name != "czeng_10"
            for member in subset.get_path("cs")
        }
        assert {file for _, corpus in CZECH.sources(split) for file in corpus.split(",")} == expected
