"""BLEU and chrF are sacreBLEU's."""

import json
import sys

import pytest

from tests import helpers

CASES = {
    "de": (
        ["Ein Mann, der schläft.", "", "Zwei Hunde laufen im Park .", "Das ist  gut so, sagte sie. "],
        ["Ein Mann, der liegt.", "Eine Frau", "Zwei Hunde laufen im Garten.", "Das ist gut so, sagte er."],
        ["Ein Herr, der schläft.", "Die Frau", "2 Hunde laufen im Park.", "Gut so, sagte sie."],
    ),
    "en": (["one two three four five", "text by a blank line", ""], ["one two three four five", "", ""]),
    "zh": (["我今天去学校看老师"], ["我明天去学校看老师"]),
}


@pytest.mark.parametrize("language", CASES)
def test_scores_equal_those_of_the_sacrebleu_command(cli, tmp_path, language):
    output, *references = (helpers.write_lines(tmp_path / f"f{n}", lines) for n, lines in enumerate(CASES[language]))
    flags = ["-i", output, "-m", "bleu", "chrf", "-w", "4", "-l", f"en-{language}", "-f", "json"]
    bleu, chrf = json.loads(helpers.process(*references, *flags, command=[sys.executable, "-m", "sacrebleu"]).out)
    test = ",".join(map(str, [references[0], *references]))
    row = json.loads(cli("evaluate", f"--hypotheses={output}", f"--test={test}", "--json").out)
    assert (row["bleu"], row["chrf"]) == pytest.approx((bleu["score"], chrf["score"]), abs=1e-4)
    assert row["signature"] == bleu["signature"]
    assert row["bleu"] > 0
