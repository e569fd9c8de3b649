import pytest
from onnx import TensorProto, helper

from audit.bundles import judge_upload
from audit.judgement import judge
from audit.needs import MAX_NEEDS
from audit.policy import DEFAULT_POLICY, PolicyError, parse_policy
from audit.rules.targets import refusals
from audit.targets import parse_target, parse_targets
from parsers.runtimes import Need
from tests.audit.models import analysis_of
from tests.audit.needing import from_1_18, from_1_19, onnx_file, support, upload_of
from tests.auditing import findings
from tests.service.uploads import noise, tensors, under

RULE = "target.unsupported"


def policy(*targets, more=""):
    return parse_policy(f"targets = {list(targets)}\n{more}", "policy.toml")


def outline(report):
    return [(f["severity"], f["node"], f["message"]) for f in findings(report, RULE)]


@pytest.mark.parametrize(
    ("text", "release"),
    [
        ("onnxruntime@1.16", "1.16.3"),
        ("onnxruntime@1.16.0", "1.16.0"),
        (" ONNXRuntime@1.20 ", "1.20.1"),
        ("ios@17.4", "17"),
    ],
)
def test_a_target_means_one_release(text, release):
    assert parse_target(text).release() == release


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("onnxruntime@1.2", "not a known release. Known: 1.16 to 1.3"),
        ("onnxruntime@1", "not a known release"),
        ("onnxruntime@1.17.9", "Known in that line: 1.17.0, 1.17.1, 1.17.3."),
        ("onnx-runtime@1.17", "Did you mean onnxruntime? Known: onnxruntime, "),
        ("litert@1.4", "ambiguous. Write tflite@ with a TensorFlow version, or ai-edge-litert@"),
        ("litert@", "ambiguous"),
        ("onnxruntime", "Write NAME@VERSION"),
        ("onnxruntime>=1.17", "Write NAME@VERSION"),
    ],
)
def test_a_policy_with_an_unknown_target_is_refused_at_its_line(text, words):
    with pytest.raises(PolicyError) as refusal:
        parse_policy(f'fail_on = "error"\ntargets = ["{text}"]', "policy.toml")
    assert (refusal.value.line, refusal.value.key) == (2, "targets")
    assert words in refusal.value.reason


def test_a_client_may_leave_unknown_releases_to_its_server():
    text = 'targets = ["onnxruntime@9.9"]'
    assert list(map(str, parse_policy(text, "", known_targets=False).targets)) == ["onnxruntime@9.9"]


def test_a_cause_is_one_error_at_its_first_node(tmp_path):
    report = judge(upload_of(tmp_path, from_1_19(count=3)), policy("onnxruntime@1.18", "onnxruntime@1.19"))
    message = (
        "Trilu on bool needs onnxruntime 1.19; the policy names 1.18. 2 more nodes have the same problem."
    )
    assert (report["verdict"], outline(report)) == ("fail", [("error", "trilu0", message)])
    assert report["findings"][0]["hint"].endswith("loads the whole model is onnxruntime 1.19.")


def test_an_opset_that_is_too_new_is_one_cause(tmp_path):
    report = judge(upload_of(tmp_path, onnx_file(count=5, opset=21)), policy("onnxruntime@1.17"))
    assert outline(report) == [
        ("error", None, "ONNX opset 21 needs onnxruntime 1.18; the policy names 1.17.")
    ]


def test_added_targets_are_judged_beside_the_policys_and_a_release_only_once(tmp_path):
    added = parse_targets(["onnxruntime@1.17.3", "onnxruntime@1.16"])
    report = judge(upload_of(tmp_path, from_1_18()), policy("onnxruntime@1.17").with_targets(added))
    assert [message.partition("; ")[2] for *_, message in outline(report)] == [
        "the policy names 1.17.",
        "the target is 1.16.",
    ]
    assert report["policy"]["targets"] == ["onnxruntime@1.17", "onnxruntime@1.17.3", "onnxruntime@1.16"]


@pytest.mark.parametrize(
    ("refusing", "message", "advice"),
    [
        (
            {"Erf": "1.16 1.17 1.18"},
            "Erf needs onnxruntime 1.19;",
            "next release that loads the whole model is onnxruntime 1.19.",
        ),
        (
            {"Erf": "1.18", "Gelu": "1.19"},
            "Erf needs onnxruntime 1.19, or 1.17 from before it was dropped;",
            "is onnxruntime 1.20.",
        ),
        (
            {"Erf": "1.18 1.19 1.2"},
            "Erf was dropped after onnxruntime 1.17;",
            "last release that loads the whole model is onnxruntime 1.17.",
        ),
        (
            {"Erf": "1."},
            "Erf is not supported by any known release of onnxruntime;",
            "No known release of onnxruntime loads the whole model.",
        ),
    ],
)
def test_an_error_says_which_releases_have_what_is_lacking(refusing, message, advice):
    (error,) = refusals(parse_target("onnxruntime@1.18"), support(**refusing), "model.onnx")
    assert error["message"] == f"{message} the target is 1.18."
    assert error["hint"].startswith("Export it again. ")
    assert error["hint"].endswith(advice)


def test_an_error_names_the_patch_that_matters_and_a_failure_after_the_load():
    (error,) = refusals(parse_target("onnxruntime@1.16.0"), support(Erf="1.16.0 1.16.1", silent=True), None)
    assert error["message"] == (
        "Erf needs onnxruntime 1.16.2; the target is 1.16.0. "
        "That release loads the model, and then fails or gives wrong results."
    )


def test_a_note_that_no_target_was_applied_never_fails(tmp_path):
    strict = policy("onnxruntime@1.17", more=f'fail_on = "warning"\n[rules]\n"{RULE}" = "error"')
    stored_before_needs = upload_of(tmp_path / "a", from_1_18())
    del stored_before_needs["needs"]
    for analysis, words in (
        (
            upload_of(tmp_path / "b", tensors(w=noise("w"))),
            "the format safetensors is not one for onnxruntime",
        ),
        (stored_before_needs, "what this model needs of onnxruntime@1.17 is not known"),
    ):
        report = judge(analysis, strict)
        assert report["verdict"] == "pass"
        assert outline(report) == [("info", None, f"No target was applied: {words}.")]
        assert outline(judge(analysis, DEFAULT_POLICY)) == []


def test_each_part_of_a_bundle_is_judged_by_its_own_needs(tmp_path):
    bundle = upload_of(tmp_path, under(a=onnx_file(), b=from_1_19(), c=from_1_18()))
    report = judge_upload(bundle, policy("onnxruntime@1.18"))
    assert [part["verdict"] for part in report["parts"]] == ["pass", "fail", "pass"]
    assert [(f["file"], f["node"]) for f in findings(report, RULE)] == [("b/model.onnx", "trilu0")]


@pytest.mark.parametrize(("count", "severity"), [(50, "error"), (150, "info")])
def test_needs_that_are_too_long_to_keep_are_unknown_and_not_partly_known(tmp_path, count, severity):
    settings = {f"{n:a>100}": 1 for n in range(100)}
    nodes = [
        helper.make_node(f"Op{n}", [f"v{n}"], [f"v{n + 1}"], domain="com.microsoft", **settings)
        for n in range(count)
    ]
    ports = ([helper.make_tensor_value_info(f"v{n}", TensorProto.FLOAT, [1])] for n in (0, count))
    opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(helper.make_graph(nodes, "g", *ports), opset_imports=opsets, ir_version=10)
    analysis = upload_of(tmp_path, {"model.onnx": model.SerializeToString()})
    report = judge(analysis, policy("onnxruntime@1.17"))
    found, _, message = outline(report)[0]
    unknown = "what this model needs of onnxruntime@1.17 is not known" in message
    assert (found, unknown, report["runs_on"] is None) == (severity, severity == "info", severity == "info")


def test_needs_beyond_the_limit_are_not_kept():
    def kept(count):
        return analysis_of(find_needs=lambda: (Need(("other", n)) for n in range(count)))["needs"]

    assert (len(kept(MAX_NEEDS)), kept(MAX_NEEDS + 1)) == (MAX_NEEDS, None)
