"""The built-in problems that are public data sets."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nmt_jax.corpora import CorpusSpec, Record
from nmt_jax.problems import layouts
from nmt_jax.problems.registry import SPLITS, Problem

_MULTI30K = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw"
_IWSLT = "https://huggingface.co/datasets/IWSLT/iwslt2017/resolve/main/data/2017-01-trnted/texts"
_WMT_TRAINING = "https://www.statmt.org"
_WMT_TEST_SETS = "https://data.statmt.org/wmt19/translation-task/dev.tgz#dev"
_LANGUAGE_NAMES = {"de": "German", "fr": "French", "cs": "Czech"}
_CAPTIONS = "29,000 image captions, for non-commercial use."


@dataclasses.dataclass(frozen=True)
class PublishedProblem(Problem):
    """A public data set, which may have a layout of its own."""

    reader: Callable[[CorpusSpec], Iterator[Record]] | None = None  # For a layout that is no CORPUS.
    aligned_in_folder: bool = False  # Whether `problem.path` holds `train.en` and the like, in place of the archives.


def _problem(name: str, description: str, splits: Sequence[Any], **fields: Any) -> PublishedProblem:
    return PublishedProblem(name, **dict(zip(SPLITS, splits, strict=True)), description=description, **fields)


def _captions(*languages: str) -> list[str]:
    return [",".join(f"{name}.{code}.gz" for code in languages) for name in ("train", "val", "test_2016_flickr")]


def _multi30k(target: str) -> Problem:
    description, languages = (
        f"English to {_LANGUAGE_NAMES[target]}. {_CAPTIONS}",
        {"source_lang": "en", "target_lang": target},
    )
    return _problem(f"multi30k_en_{target}", description, _captions("en", target), folder=_MULTI30K, **languages)


def _wmt14(target: str) -> Problem:
    splits = [f"tfds:wmt14_translate/{target}-en:{split}" for split in ("train", "validation", "test")]
    description = f"English to {_LANGUAGE_NAMES[target]}. WMT 2014, through TFDS."
    return _problem(f"wmt14_en_{target}", description, splits, source_lang="en", target_lang=target)


def _wmt14_czech() -> Problem:
    """Returns WMT 2014 without CzEng, which only registered users get. For that reason TFDS cannot build the pair."""
    training_stems = (
        f"{_WMT_TRAINING}/wmt13/training-parallel-europarl-v7.tgz#training/europarl-v7.cs-en",
        f"{_WMT_TRAINING}/wmt13/training-parallel-commoncrawl.tgz#commoncrawl.cs-en",
        f"{_WMT_TRAINING}/wmt14/training-parallel-nc-v9.tgz#training/news-commentary-v9.cs-en",
    )
    splits = [
        [f"{stem}.en,{stem}.cs" for stem in training_stems],
        f"{_WMT_TEST_SETS}/newstest2013.en,{_WMT_TEST_SETS}/newstest2013.cs",
        f"{_WMT_TEST_SETS}/newstest2014-csen-ref.en.sgm,{_WMT_TEST_SETS}/newstest2014-csen-src.cs.sgm",
    ]
    description = "English to Czech. WMT 2014 without CzEng, which needs a registration."
    return _problem("wmt14_en_cs", description, splits, source_lang="en", target_lang="cs", aligned_in_folder=True)


def _iwslt17(source: str) -> Problem:
    pair = f"{source}-en"
    names = [f"train.tags.{pair}.{{}}", *(f"IWSLT17.TED.{split}.{pair}.{{}}.xml" for split in ("dev2010", "tst2015"))]
    archive = f"{_IWSLT}/{source}/en/{pair}.zip#{pair}"
    splits = [",".join(f"{archive}/{name.format(code)}" for code in (source, "en")) for name in names]
    description = f"{_LANGUAGE_NAMES[source]} to English. TED talks of IWSLT 2017, for non-commercial use."
    return _problem(
        f"iwslt17_{source}_en", description, splits, source_lang=source, target_lang="en", reader=layouts.iwslt
    )


def _classification(name: str, description: str, address: str, parts: Sequence[str | None], **fields: Any) -> Problem:
    splits = [part and address.format(part) for part in parts]
    return _problem(name, description, splits, task="classification", **fields)


PROBLEMS = [
    *map(_multi30k, _LANGUAGE_NAMES),
    *map(_wmt14, ("de", "fr")),
    _wmt14_czech(),
    *map(_iwslt17, ("de", "fr")),
    _problem(
        "multi30k_en_many",
        f"English to German, French and Czech in one model. {_CAPTIONS}",
        list(zip(*(_captions("en", target) for target in _LANGUAGE_NAMES), strict=True)),
        folder=_MULTI30K,
    ),
    _problem(
        "multi30k_lm",
        f"A language model of English. {_CAPTIONS}",
        _captions("en"),
        task="language_model",
        folder=_MULTI30K,
    ),
    _problem(
        "wikitext2",
        "A language model of Wikipedia articles, with 33,000 words.",
        [
            f"https://wikitext.smerity.com/wikitext-2-v1.zip#wikitext-2/wiki.{split}.tokens"
            for split in ("train", "valid", "test")
        ],
        task="language_model",
        settings={"vocab.kind": "word", "vocab.size": 34_000, "data.join_lines": True, "data.drop_dev_overlap": False},
    ),
    _classification(
        "sst",
        "The sentiment of a sentence description a film, in five classes.",
        "https://nlp.stanford.edu/sentiment/trainDevTestTrees_PTB.zip#trees/{}.txt",
        SPLITS,
        reader=layouts.treebank,
    ),
    _classification(
        "sst2",
        "The same in two classes, from GLUE. Its test split is GLUE's dev, for the real one has no labels.",
        "https://dl.fbaipublicfiles.com/glue/data/SST-2.zip#SST-2/{}.tsv",
        ("train", None, "dev"),
        fields=("sentence", "label"),
    ),
    _classification(
        "imdb",
        "Whether a film's review is negative or positive.",
        "https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz#aclImdb/{}",
        ("train", None, "test"),
        reader=layouts.imdb,
    ),
    _classification(
        "trec",
        "What a question asks for, in six classes.",
        "https://cogcomp.seas.upenn.edu/Data/QA/QC/{}.label",
        ("train_5500", None, "TREC_10"),
        reader=layouts.trec,
    ),
    _classification(
        "snli",
        "Whether one sentence entails another, contradicts it or is neutral.",
        "https://nlp.stanford.edu/projects/snli/snli_1.0.zip#snli_1.0/snli_1.0_{}.jsonl",
        SPLITS,
        reader=layouts.snli,
    ),
]
