import csv
import json
import re
from html.parser import HTMLParser

import junitparser
import numpy as np
import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from sarif import loader

from audit.exports import FORMS, Subject, render, text
from audit.exports.table import csv_lines
from audit.judgement import judge
from audit.policy import parse_policy
from audit.rules.catalogue import RULES
from tests.audit.models import analysed, report_of, sample, save_safetensors, tensor
from tests.auditing import write_files
from tests.every_format import WRITERS, files_in, truncated

HOSTILE = '=cmd|\x1b[2J\u202e<script>alert("x")</script>\n# [a](http://b) @team ]]>'
WAIVER = '[[waive]]\nrule = "weights.inf"\nreason = "a mask"'


@pytest.fixture(scope="module")
def subjects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    odd = {HOSTILE: np.array([1, np.nan], "f4"), "mask": np.array([0, -np.inf], "f4")}
    return [
        Subject(
            judge(analysed(sample(folder / "a", "signs-server", "1"))),
            "models",
            url="http://127.0.0.1:1/audits/7",
        ),
        Subject(judge(analysed(sample(folder / "b", "signs-mobile", "2"))), "my models/é"),
        Subject(judge(analysed(save_safetensors(folder / "c", odd)), parse_policy(WAIVER, "p.toml"))),
    ]


@pytest.mark.parametrize("form", FORMS)
def test_no_control_character_gets_through(subjects, form):
    assert not re.search("[\x00-\x09\x0b-\x1f\u202e]", render(form, subjects))


def test_text_leads_with_the_verdict_and_names_the_place_both_sizes_and_the_cause(subjects):
    lines = render("text", subjects[1:2]).splitlines()
    assert lines[0] == "FAIL     my models/é/signs.param: 1 error"
    assert lines[2] == "error    weights.size-mismatch  signs.bin at byte 10,280, layer conv3"
    assert all(part in " ".join(lines) for part in ("36,868", "22,488", "interrupted download"))


def test_text_says_how_to_fix_an_error_that_has_no_hint(subjects):
    report = subjects[1].report
    (error,) = report["findings"]
    advice = RULES[error["rule"]].mend
    bare = Subject(report | {"findings": [error | {"hint": None}] * 2})
    assert " ".join(render("text", [bare]).split()).count(advice) == 1
    assert advice not in " ".join(render("text", subjects[1:2]).split())


def test_text_folds_long_runs_and_keeps_to_a_narrow_terminal():
    subject = Subject(report_of(tensors=[tensor(f"{'long' * 20}{n}", [1.0, np.nan]) for n in range(30)]))
    output = text.render([subject], text.Screen(width=40))
    assert max(map(len, output.splitlines())) <= 40
    assert "... and 25 more." in output
    assert "more." not in text.render([subject], text.Screen(everything=True))


def test_sarif_is_read_by_sarif_tools_and_every_result_has_a_place(subjects, tmp_path):
    (tmp_path / "r.sarif").write_text(render("sarif", subjects))
    log = loader.load_sarif_file(str(tmp_path / "r.sarif"))
    assert [(r["Code"], r["Severity"], r["Location"], r["Line"]) for r in log.get_records()] == [
        ("weights.size-mismatch", "error", "my%20models/%C3%A9/signs.bin", 1),
        ("weights.nan", "error", "model.safetensors", 1),
        ("weights.inf", "note", "model.safetensors", 1),
    ]
    (run,) = log.data["runs"]
    for result in run["results"]:
        rule = run["tool"]["driver"]["rules"][result["ruleIndex"]]
        assert rule["id"] == result["ruleId"]
        assert all(rule[key]["text"] for key in ("shortDescription", "fullDescription", "help"))
    assert len({json.dumps(result["partialFingerprints"]) for result in run["results"]}) == 3
    assert [len(result.get("suppressions", [])) for result in run["results"]] == [0, 0, 1]


def test_sarif_leaves_githubs_line_hash_to_its_upload_action(subjects):
    results = json.loads(render("sarif", subjects))["runs"][0]["results"]
    assert {key for result in results for key in result["partialFingerprints"]} == {"weighbridgeFinding/v1"}


def test_a_waived_finding_is_a_note_for_readers_that_ignore_suppressions(subjects):
    waived = json.loads(render("sarif", subjects))["runs"][0]["results"][-1]
    assert (waived["level"], waived["message"]["text"].startswith("(Waived: a mask) ")) == ("note", True)


def test_junit_names_a_case_alike_in_every_version(subjects):
    def suite(version):
        subject = Subject(subjects[1].report, name="signs", version=version)
        return next(iter(junitparser.JUnitXml.fromstring(render("junit", [subject]).encode())))

    for version in ("1", "2"):
        found = suite(version)
        assert [(found.name, case.classname) for case in found] == [("signs", "signs")]
        assert {entry.name: entry.value for entry in found.properties()} == {"version": version}


@pytest.mark.parametrize("form", ["text", "markdown", "html", "junit", "sarif"])
def test_a_waived_finding_shows_its_last_day(tmp_path, form):
    analysis = analysed(save_safetensors(tmp_path, {"mask": np.array([0, -np.inf], "f4")}))
    report = judge(analysis, parse_policy(f"{WAIVER}\nuntil = 2999-01-02", "p.toml"))
    assert "Waived until 2999-01-02: a mask" in render(form, [report])


def test_a_finding_in_a_subgraph_names_it_and_has_a_fingerprint_of_its_own(subjects):
    def result(**fields):
        report = subjects[1].report
        stored = {key: value for key, value in report["findings"][0].items() if key != "graph"}
        document = render("sarif", [report | {"findings": [stored | fields]}])
        return json.loads(document)["runs"][0]["results"][0]

    older, main, branch = result(), result(graph="main"), result(graph="choose/then_branch")
    assert older == main
    assert branch["message"]["text"].endswith("layer conv3 in choose/then_branch)")
    assert branch["partialFingerprints"] != main["partialFingerprints"]


def test_sarif_places_an_absent_file_on_the_one_that_needs_it(tmp_path):
    (sample(tmp_path, "signs-mobile", "1") / "signs.bin").unlink()
    (result,) = json.loads(render("sarif", [judge(analysed(tmp_path))]))["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "signs.param"


def test_junit_is_read_by_junitparser_and_fails_where_the_verdict_does(subjects):
    suites = list(junitparser.JUnitXml.fromstring(render("junit", subjects).encode()))
    assert [(s.tests, s.failures, s.skipped) for s in suites] == [(1, 0, 0), (1, 1, 0), (2, 1, 1)]
    assert "<script>" in next(iter(suites[2])).result[0].message


def test_junit_fails_a_warning_only_if_the_policy_does(tmp_path):
    analysis = analysed(save_safetensors(tmp_path, {"mask": np.array([0, -np.inf], "f4")}))
    for policy, failures in (("", 0), ('fail_on = "warning"', 1)):
        document = render("junit", [judge(analysis, parse_policy(policy, "p"))])
        assert junitparser.JUnitXml.fromstring(document.encode()).failures == failures


def test_the_bill_of_materials_is_strictly_valid_and_has_each_files_hash(subjects):
    document = render("cyclonedx", subjects)
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(document) is None
    models = json.loads(document)["components"]
    assert [model["type"] for model in models] == ["machine-learning-model"] * 3
    hashes = {file["hashes"][0]["content"] for model in models for file in model["components"]}
    assert hashes == {file["sha256"] for subject in subjects for file in subject.report["files"]}


@pytest.mark.parametrize("name", WRITERS)
def test_the_bill_of_materials_is_valid_for_each_format_sound_or_truncated(tmp_path, name):
    versions = {"1": files_in(name), "2 \u00e9": truncated(files_in(name))}
    for version, files in versions.items():
        write_files(tmp_path / version, files)
    models = [Subject(judge(analysed(tmp_path / version)), "", name, version) for version in versions]
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(render("cyclonedx", models)) is None


def test_markdown_keeps_a_name_in_its_cell_as_text(subjects):
    from markdown_it import MarkdownIt

    page = Page(MarkdownIt("commonmark").enable("table").render(render("markdown", subjects[2:])))
    assert not {"script", "a", "h1"} & set(page.tags)
    assert page.tags.count("td") == 8
    assert '<script>alert("x")</script>' in page.text
    assert "@team" not in page.text


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_shows_names_as_text(subjects):
    page = Page(render("html", subjects))
    assert "script" not in page.tags
    assert not {"src", "href"} & page.attributes
    assert all(part in page.text for part in ('<script>alert("x")</script>', "conv2.weight", "36,868"))


def test_csv_defuses_formulas_and_leaves_negative_numbers_alone():
    report = report_of(tensors=[tensor(name, [-2.0, -1.0]) for name in ("=1+1", " @x", "-a", "plain;=b")])
    rows = list(csv.DictReader(csv_lines(report["tensors"])))
    assert [row["name"] for row in rows] == ["'=1+1", "' @x", "'-a", "plain;=b"]
    assert (rows[0]["min"], rows[0]["shape"]) == ("-2.0", "[2]")
