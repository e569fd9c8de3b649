import pytest

from audit.serialised import SerialisedAnalysis, checked
from store.database.tables import Graph
from store.results.analyses import decompress, pack_analysis
from tests.audit.models import analysis_of, graph, node, tensor
from workers.sandbox import SandboxFailed, _result


def sent(analysis):
    return SerialisedAnalysis.from_bytes(SerialisedAnalysis.of(analysis).to_bytes())


@pytest.mark.parametrize("main", [None, graph([node("a\nb\u2028", "x", "y")])])
@pytest.mark.parametrize("tensors", [[], [tensor("w\n", [1.0, 2.0]), tensor("v", [3.0])]])
def test_an_analysis_arrives_whole(main, tensors):
    analysis = analysis_of(main, tensors)
    assert sent(analysis).load(graphs=True) == analysis
    assert sent(analysis).load() == analysis | {"graph": None}


def test_text_that_databases_refuse_is_spelt_out_in_every_part():
    analysis = analysis_of(graph([node("a", "x", "y")]), [tensor("w", [1.0])])
    analysis["producer"] = analysis["graph"]["name"] = analysis["tensors"][0]["name"] = "a\0\ud800"
    found = sent(analysis).load(graphs=True)
    assert {found["producer"], found["graph"]["name"], found["tensors"][0]["name"]} == {"a\\x00\\ud800"}


def test_the_tensors_of_an_analysis_that_is_not_serialised_are_fit_for_json():
    analysis = analysis_of(None, [tensor("w\0", [1.0])])
    assert analysis["tensors"][0]["name"] == "w\\x00"
    analysis["tensors"][0]["std"] = float("inf")
    with pytest.raises(ValueError, match="not JSON compliant"):
        checked(analysis)


def test_a_graph_is_stored_without_being_loaded():
    analysis = analysis_of(graph([node("a", "x", "y")]))
    serialised = sent(analysis)
    (rows,) = (
        part.rows for part in pack_analysis(serialised, serialised.load(), None).parts if part.table is Graph
    )
    assert [(row["view"], decompress(row["document"])) for row in rows] == [("stored", analysis["graph"])]


def test_an_answer_that_breaks_off_is_no_result():
    answer = bytearray(b'{"length": 5}\n{}\n\n\n')
    assert _result(answer, 0) == b"{}\n\n\n"
    for length in range(len(answer)):
        with pytest.raises(SandboxFailed, match="signal 9"):
            _result(answer[:length], -9)
