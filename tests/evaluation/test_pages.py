"""A run's report, and the comparison of systems."""

import json
import re
import shutil
import subprocess
import sys

import lxml.html
import pytest

from tests import helpers

SCRIPT = "<script>document.title='hit'</script><img src=x onerror=alert(1)>"


@pytest.fixture
def compared(task, tmp_path):
    """The flags of `evaluate` for three outputs: a poor one, a better one, and the first again."""
    sources, references = ([*helpers.read_lines(task / f"test.{code}"), SCRIPT] for code in ("en", "es"))
    poor = [text.replace("el", "la").replace("title", "x") for text in references]
    texts = {"t.en": sources, "t.es": references, "poor": poor, "<b>good": poor[:5] + references[5:], "same": poor}
    source, reference, *outputs = (helpers.write_lines(tmp_path / name, lines) for name, lines in texts.items())
    return [f"--test={source},{reference}", *(f"--hypotheses={file}" for file in outputs)]


def test_intervals_and_significance_are_sacrebleus(cli, compared, tmp_path):
    rows = list(map(json.loads, cli("evaluate", *compared, "--json").out.splitlines()))
    command = [sys.executable, "-m", "sacrebleu", "t.es", "-i", "poor", "<b>good", "-m", "bleu", "chrf", "--paired-bs"]
    reference_output = subprocess.run(
        [*command, "--format=text"], cwd=tmp_path, capture_output=True, check=True
    ).stdout.decode()
    for name in ("bleu", "chrf"):
        assert all(
            re.search(rf"{row[name]:.1f} \([\d.]+ ± {row[f'{name}_ci']:.1f}\)", reference_output) for row in rows
        )
        assert f"(p = {rows[1][f'{name}_p']:.4f})" in reference_output
    assert rows[1]["bleu_p"] < 0.05 < rows[2]["bleu_p"]


def test_the_comparison_shows_the_sentences_that_differ_as_text(cli, compared, tmp_path):
    assert "0.001 *" in cli("evaluate", *compared, f"--report={tmp_path / 'a.html'}").out
    page = lxml.html.parse(tmp_path / "a.html")
    assert not page.xpath("//script | //img | //*[@src or @href]")
    rows = page.xpath("//table[@class='texts']/tr[td]")
    assert len(rows) == 25
    assert all(
        "la" in row[2].xpath("mark/text()") and not row[3].xpath("mark")
        for row in rows
        if "script" not in row[0].text_content()
    )
    assert sum(map(int, page.xpath("//table[tr/th='Characters']/tr/td[2]/text()"))) == 41


def test_runs_are_compared_by_their_settings(cli, trained, task, tmp_path):
    other = shutil.copytree(trained, tmp_path / "other")
    (other / "config.json").write_text((trained / "config.json").read_text().replace('"seed": 0', '"seed": 5'))
    flags = f"--model={trained}", f"--model={other}", f"--test={helpers.corpus(task, 'test')}", "--beam=1"
    table = [line.split() for line in cli("evaluate", *flags, "--compare").out.partition("\n\n")[0].splitlines()]
    assert [row[0] for row in table[1:]] == ["BLEU", "p", "chrF", "p", "step", "seed"]
    assert table[-1] == ["seed", "0", "5"]


def test_a_runs_report_has_its_curves_data_and_samples(trained):
    page, records = lxml.html.parse(trained / "report.html"), helpers.metrics(trained)
    points = [[len(line.split()) for line in figure.xpath(".//polyline/@points")] for figure in page.xpath("//figure")]
    assert points == [[len(records), 3], [3], [len(records)], [], []]
    assert f"{json.loads((trained / 'data.json').read_text())['train']['kept']:,}" in page.xpath("//td/text()")
    last = json.loads(helpers.read_lines(trained / "samples.jsonl")[-1])["samples"]
    assert [table.xpath("tr/td/text()")[-1] for table in page.xpath("//table[@class='texts']")] == [
        hypothesis for _, _, hypothesis in last
    ]


@pytest.mark.full
def test_both_pages_in_a_browser(cli, compared, task, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("There is no Chromium.")
    dev = helpers.write_lines(tmp_path / "dev.tsv", [f"{SCRIPT}\t{SCRIPT}"])
    flags = [*helpers.flags_of(helpers.TINY), "--config.train.steps=2"]
    cli("train", f"--train={helpers.corpus(task, 'train')}", f"--dev={dev}", f"--workdir={tmp_path / 'run'}", *flags)
    only = helpers.write_lines(tmp_path / "one", [SCRIPT[:-1]])
    cli("evaluate", f"--test={dev}", f"--hypotheses={only}", f"--report={tmp_path / 'a.html'}")
    offline = "--no-first-run --disable-background-networking --disable-component-update --disable-sync --disable-quic"
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND", *offline.split()]
    for file, title in ((tmp_path / "run" / "report.html", "run"), (tmp_path / "a.html", "Evaluation")):
        command = [browser, *options, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", file.as_uri()]
        page = lxml.html.fromstring(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout)
        assert page.findtext(".//title") == title
        assert SCRIPT in page.text_content()
        assert page.xpath("//svg") and not page.xpath("//script | //img")
