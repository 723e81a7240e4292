"""Tables with declared fields, as users save them."""

import json

import pytest

from nmt_jax.corpora import CorpusSpec, ReadOptions
from nmt_jax.errors import UserError
from nmt_jax.preparation import open_corpus

ROWS = [('Good, "very" good', "very positive"), ("Schön; nie wieder", "negative")]
TAGGED = [("EU rejects #1", "B-ORG O O"), ("# Peter", "O B-PER")]


def read(tmp_path, name, content, task, fields="", tokenizer=""):
    (tmp_path / name).write_bytes(content.encode())
    options = ReadOptions(task=task, fields=tuple(filter(None, fields.split(","))), tokenizer=tokenizer)
    corpus = open_corpus(CorpusSpec.parse(str(tmp_path / name), options))
    examples = [example for example in corpus if example.fault or any(example.streams.values())]
    return [example.drop_reason or (example.source, example.target) for example in examples]


@pytest.mark.parametrize(
    ("name", "content", "fields"),
    [
        ("a.csv", 'text,label\n"Good, ""very"" good",very positive\nSchön; nie wieder,negative', ""),
        (
            "a.CSV",
            '\ufeffsep=;\r\nReviews;\r\n;\r\n Label ;TEXT;\r\nvery  positive;"Good, ""very"" good";\r\n;;\r\n'
            'negative ;"Schön; nie wieder";\r\n',
            "",
        ),
        (
            "a.csv",
            'id, my text, label\n1, "Good, ""very""\ngood", very positive\n2, Schön; nie wieder, negative\n',
            "my_text,label",
        ),
        ("a.csv", 'very positive,"Good, ""very"" good"\nnegative,Schön; nie wieder\n', "2,1"),
        ("a.tsv", 'Good, "very" good\t1\tvery positive\n\nSchön; nie wieder\t2\tnegative\n', "1,-1"),
        ("a.tsv", 'sentence\tlabel\nGood, "very" good\tvery positive\nSchön; nie wieder\tnegative\n', "1,2"),
        ("a.txt", '"text"\t"label"\n"Good, ""very"" good"\t"very positive"\n"Schön; nie wieder"\t"negative"\n', ""),
        ("a.tsv", 'text\tlabel\n"Good, ""very"" good"\tvery positive\n"Schön; nie\nwieder"\tnegative\n', ""),
        ("a.jsonl", "\n\n".join(json.dumps({"Label": label, "text": text}) for text, label in ROWS), ""),
    ],
)
def test_every_way_to_save_a_table_gives_its_rows(tmp_path, name, content, fields):
    assert read(tmp_path, name, content, "classification", fields) == ROWS


def conllu_line(number, word, tag):
    return "\t".join([number, word, "_", tag, *"______"]) + "\n"


@pytest.mark.parametrize(
    ("name", "content", "fields"),
    [
        ("a.txt", "-DOCSTART- -X- O\n\nEU NNP B-ORG\nrejects VBZ O\n#1 CD O\n\n\n# SYM O\nPeter  NNP B-PER", ""),
        ("a.tsv", "word\ttag\r\nEU\tB-ORG\r\nrejects\tO\r\n#1\tO\r\n\t\r\n#\tO\r\nPeter\tB-PER\r\n", ""),
        ("a.tsv", '"EU"\t"B-ORG"\n"rejects"\t"O"\n"#1"\t"O"\n""\t""\n"#"\t"O"\n"Peter"\t"B-PER"\n', ""),
        ("a.conll", "ner form\nB-ORG EU\nO rejects\nO #1\n\nO #\nB-PER Peter\n", "form,ner"),
        (
            "a.conllu",
            "# sent_id = 1\n# text = EU rejects #1\n"
            + "".join(
                map(
                    conllu_line,
                    ["1-2", "1", "2", "3", "3.1"],
                    ["x", "EU", "rejects", "#1", "y"],
                    ["_", "B-ORG", "O", "O", "_"],
                )
            )
            + "\n# sent_id = 2\n"
            + "".join(map(conllu_line, "12", ["#", "Peter"], ["O", "B-PER"])),
            "",
        ),
        ("a.tsv", "words\ttags\nEU rejects #1\tB-ORG O O\n# Peter\tO B-PER\n", ""),
        ("a.csv", "word,tag\nEU,B-ORG\nrejects,O\n#1,O\n,\n#,O\nPeter,B-PER\n", "word,tag"),
        ("a.csv", "Sentence #,W,T\nS: 1,EU,B-ORG\n,rejects,O\n,#1,O\nS: 2,#,O\n,Peter,B-PER\n", "w,t"),
        ("a.tsv", "sent_id\twords\ttags\n1\tEU\tB-ORG\n1\trejects\tO\n1\t#1\tO\n2\t#\tO\n2\tPeter\tB-PER\n", ""),
        ("a.csv", "words;tags\n['EU', 'rejects', '#1'];['B-ORG', 'O', 'O']\n['#' 'Peter'];['O' 'B-PER']\n", ""),
        ("a.txt", "# newdoc\n# id = 1\nEU B-ORG\nrejects O\n#1 O\n\n# id2\n# O\nPeter B-PER\n", ""),
        ("a.csv", "tags,words\nB-ORG O O,EU rejects #1\nO B-PER,# Peter\n", ""),
        ("a.jsonl", "\n".join(json.dumps({"tokens": a.split(), "ner": b.split()}) for a, b in TAGGED), "tokens,ner"),
    ],
)
def test_every_layout_of_tags_gives_its_sentences(tmp_path, name, content, fields):
    assert read(tmp_path, name, content, "tagging", fields) == TAGGED


def test_rows_that_do_not_fit_have_a_reason(tmp_path):
    table = "a,b,label\nx\ty,z,1\nx,,1\nx,y,z,1\nx,y\n"
    examples = read(tmp_path, "a.csv", table, "classification", "a,b,label")
    assert examples == [("x y\tz", "1"), "empty_side", "extra_cell", "empty_side"]
    assert read(tmp_path, "a.txt", "a X\nb\n\nc Y\nd Y\n\ne f Z\n", "tagging") == [
        "missing_cell",
        ("c d", "Y Y"),
        "extra_cell",
    ]
    lines = '{"words": ["New York", 1], "tags": [0, 1]}\n{"words": "a b", "tags": "X"}'
    assert read(tmp_path, "a.jsonl", lines, "tagging") == [("New_York 1", "0 1"), "tag_count"]


def test_a_tokenizer_splits_text_and_only_respells_lists(tmp_path):
    lines = '{"words": "Don\'t pay 3.50, Jo-Ann!你好", "tags": "a b c d e f g h"}\n{"words": ["A,"], "tags": ["a"]}'
    examples = read(tmp_path, "a.jsonl", lines, "tagging", tokenizer="lower_words")
    assert [words for words, _ in examples] == ["don't pay 3.50 , jo-ann ! 你 好", "a,"]


def test_commas_in_every_text_are_not_the_separator(tmp_path):
    for name, separator in (("a.tsv", "\t"), ("a.csv", ";")):
        assert read(tmp_path, name, f"a, b{separator}x\nc, d{separator}y", "classification", "1,2") == [
            ("a, b", "x"),
            ("c, d", "y"),
        ]


def test_a_doubtful_layout_is_named(tmp_path, caplog):
    read(tmp_path, "a.csv", "review,stars\na,1\nb,1\n", "classification", "1,2")
    assert "line 1 is read as an example" in caplog.text
    with pytest.raises(UserError, match="nothing parts its sentences"):
        read(tmp_path, "a.csv", "words,tags\na,X\nb,Y\n", "tagging")
    assert read(tmp_path, "a.tsv", "words\ttags\na\tX\n\nb\tX\nc d\tX Y\n", "tagging")[-1] == ("c d", "X Y")


def test_a_language_model_reads_lines_or_a_column(tmp_path):
    assert read(tmp_path, "a.txt", " a,\tb \n\nc", "language_model") == [("", " a,\tb "), ("", "c")]
    assert read(tmp_path, "a.csv", 'id,text\n1,"a, b"\n', "language_model") == [("", "a, b")]


@pytest.mark.parametrize(
    ("name", "content", "fields", "cause"),
    [
        ("a.csv", "review,stars\nGood,5\n", "", "no header with text and label; its first row is 'review, stars'"),
        ("a.csv", "a,b\n", "1,3", "has 2 column"),
        ("a.csv", 'text,label\na,b\n"Open,c\nd,e\n', "", "line 3: this row is not CSV"),
        ("a.jsonl", '{"text": "a", "label": ["b"]}', "", "line 1: the label is a list"),
        ("a.jsonl", '{"text": {}, "label": "b"}', "", "`text` is neither"),
        ("a.jsonl", '\n{"review": "a"}', "", "line 2: it has review"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, name, content, fields, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, name, content, "classification", fields)
