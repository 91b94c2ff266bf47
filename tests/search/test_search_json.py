"""Search finds what a person reads in tool results and tool calls, whichever index has to lead there."""

import json

import pytest


def result(**fields):
    return {"role": "tool", "tool_name": "terminal", "content": json.dumps(fields)}


def call(**arguments):
    function = {"name": "write_file", "arguments": json.dumps(arguments)}
    return {"role": "assistant", "tool_calls_json": json.dumps([{"id": "call_x7", "function": function}])}


def append(daemon, *messages):
    return daemon.rpc("Sessions/AppendMessages", session_id="ops", messages=list(messages))["message_ids"]


def hits(daemon, query, **fields):
    page = daemon.rpc("Sessions/SearchMessages", query=query, **fields)
    assert page["warnings"] == []
    return {hit["id"]: hit for hit in page["hits"]}


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_words_behind_escapes_are_found_beside_plain_ones(serve, version):
    daemon = serve(version)
    plain, output, written, wrapped, cut = append(
        daemon,
        {"role": "user", "content": "web up redis ok Málaga привет quoted C:\\Users\\new"},
        result(output="first\nweb up\nredis\tok", city="Málaga", greeting="Привет", note="“quoted”"),
        call(content="one\nweb up\r\nredis\nok\nMálaga привет “quoted”", path="C:\\Users\\new"),
        {"role": "tool", "content": '<result source="web">\n' + json.dumps({"text": "a\nredis"}) + "\n</result>"},
        {"role": "tool", "content": '{"output": "cut \\ud83d\\nredis and so o'},
    )
    everywhere = {plain, output, written}
    for query in ("ok", "Málaga", "MÁLAGA", "привет", "quoted", '"web up redis ok"', "redis ok", "Mála*"):
        for order in ("SEARCH_ORDER_RELEVANCE", "SEARCH_ORDER_NEWEST"):
            assert hits(daemon, query, order=order).keys() == everywhere, query
    assert hits(daemon, "C:\\Users\\new", mode="SEARCH_MODE_SUBSTRING").keys() == {plain, written}
    [indented] = append(daemon, result(output="services\n  cache"))
    assert hits(daemon, '"services cache"', mode="SEARCH_MODE_WORDS").keys() == {indented}
    assert hits(daemon, "call_x7").keys() == {written}
    assert hits(daemon, "nredis") == {}

    found = hits(daemon, "redis")
    assert found.keys() == {*everywhere, wrapped, cut}
    assert found[output]["snippet"] == "output: first web up redis ok city: Málaga greeting: Привет note: “quoted”"
    assert found[written]["snippet"].startswith("write_file content: one web up redis ok Málaga")
    assert [(found[it]["line"], found[it]["in_tool_calls"]) for it in (output, written)] == [(3, False), (3, True)]


def test_a_phrase_of_common_words_finds_all_that_has_it(serve):
    daemon = serve()
    wanted = append(daemon, {"role": "user", "content": "the " * 20 + "a " * 1000}, result(output="the\n\nthe\n" * 10))
    append(daemon, *({"role": "user", "content": f"the {number} the the the a a a"} for number in range(600)))
    for mode in ("SEARCH_MODE_WORDS", "SEARCH_MODE_SUBSTRING"):
        assert sorted(hits(daemon, '"' + "the " * 20 + '"', mode=mode)) == wanted
        assert list(hits(daemon, '"' + "a " * 1000 + '"', mode=mode)) == wanted[:1]
