"""A server of a CTranslate2 export, with a key, a glossary and a memory, called by each API's own clients."""

import http.client
import io
import json
import signal
import socket
import urllib.parse

import deep_translator
import deepl
import docx
import libretranslatepy
import pytest
import requests

from nmt_jax.server import limits
from tests import helpers

KEY = "a-key-that-is-long-enough"
CAT = "The cat sees the red dog.", "El gato ve el perro rojo."
BIRD = "The bird finds the wolf.", "El pájaro halla el lobo."


@pytest.fixture(scope="module", autouse=True)
def no_proxy():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        yield


@pytest.fixture(scope="module")
def server(export, start_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    keys = helpers.write_lines(folder / "keys", ["# One for each team", "another-key-that-is-long", KEY])
    glossary = helpers.write_lines(folder / "terms.tsv", ["horse\tcorcel"])
    memory = helpers.write_lines(folder / "approved.tsv", ["Delete 3 files\tBorrar 3 archivos"])
    flags = f"--model={export}", f"--api_key_file={keys}", f"--glossary={glossary}", f"--memory={memory}"
    with start_server(folder, *flags) as running:
        yield running


def test_libretranslates_clients(server):
    client = libretranslatepy.LibreTranslateAPI(server.url, KEY)
    assert client.translate(CAT[0], "en", "es") == client.translate(CAT[0], "auto", "es") == CAT[1]
    assert client.detect("Esta es una frase escrita en español.")[0]["language"] == "es"
    assert client.languages() == [
        {"code": "en", "name": "English", "targets": ["es"]},
        {"code": "es", "name": "Spanish", "targets": []},
    ]
    other = deep_translator.LibreTranslator("en", "es", KEY, custom_url=f"{server.url}/")
    assert other.translate_batch([CAT[0], BIRD[0]]) == [CAT[1], BIRD[1]]
    with pytest.raises(deep_translator.exceptions.AuthorizationException):
        deep_translator.LibreTranslator("en", "es", "wrong", custom_url=f"{server.url}/").translate(CAT[0])


def test_lists_lines_html_alternatives_the_glossary_and_the_memory(server):
    body = server.translate(
        [f"{CAT[0]}\r\n\r\n{BIRD[0]}", "", "Delete 12 files", "The cat sees the horse."], api_key=KEY
    )
    assert body["translatedText"][:3] == [f"{CAT[1]}\r\n\r\n{BIRD[1]}", "", "Borrar 12 archivos"]
    assert "corcel" in body["translatedText"][3]
    assert body["origin"][2] == "From the memory, approved.tsv:1."
    page = server.translate(f'<p class="a">{CAT[0]}</p><code>The dog</code>', format="html", api_key=KEY)
    assert page["translatedText"] == f'<p class="a">{CAT[1]}</p><code>The dog</code>'
    alternatives = server.translate(CAT[0], alternatives=2, api_key=KEY)["alternatives"]
    assert len({CAT[1], *alternatives}) == 3
    assert server.translate(f"{CAT[0]} {BIRD[0]}", alternatives=2, api_key=KEY)["alternatives"] == []
    assert server.translate(CAT[0].upper(), alternatives=2, api_key=KEY)["alternatives"] == list(
        map(str.upper, alternatives)
    )


def test_deepls_client(server):
    client = deepl.DeepLClient(KEY, server_url=server.url)
    used = client.get_usage().character.count
    first, second = client.translate_text([CAT[0], BIRD[0]], target_lang="ES", formality="less")
    assert (first.text, second.text, first.detected_source_lang, first.billed_characters) == (CAT[1], BIRD[1], "EN", 25)
    assert client.get_usage().character.count == used + len(CAT[0] + BIRD[0])
    assert [language.code for language in (*client.get_source_languages(), *client.get_target_languages())] == [
        "EN",
        "ES",
    ]
    marked = client.translate_text(
        f"{CAT[0]} <x>The dog</x>", target_lang="ES-419", tag_handling="xml", ignore_tags="x"
    )
    assert marked.text == f"{CAT[1]} <x>The dog</x>"
    with pytest.raises(deepl.DeepLException, match="There is en to es"):
        client.translate_text(CAT[0], target_lang="JA")
    with pytest.raises(deepl.AuthorizationException):
        deepl.DeepLClient("wrong", server_url=server.url).get_usage()


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (f'{CAT[0]}\r\n\r\n<x\nid="1"/>{BIRD[0]}', {"tag_handling": "xml"}, f'{CAT[1]}\r\n\r\n<x\nid="1"/>{BIRD[1]}'),
        (f"{CAT[0]}\n<x>a\nb</x>", {"tag_handling": "xml", "ignore_tags": "x"}, f"{CAT[1]}\n<x>a\nb</x>"),
        (CAT[0].replace(" red", "\nred"), {"tag_handling": "html"}, CAT[1]),
        (
            CAT[0].replace(" red", "\nred") + f"\n\n{BIRD[0]}",
            {"split_sentences": "nonewlines"},
            f"{CAT[1]}\n\n{BIRD[1]}",
        ),
    ],
    ids=["xml", "ignored", "html", "nonewlines"],
)
def test_deepls_line_ends_stay_except_in_html_or_on_request(server, text, options, expected):
    client = deepl.DeepLClient(KEY, server_url=server.url)
    assert client.translate_text(text, target_lang="ES", **options).text == expected


def test_forms_with_blank_fields_and_indexed_lists_and_json_with_a_byte_order_mark(server):
    def translated(body):
        status, answer = server.call("/translate", body, {"Authorization": f"Bearer {KEY}"})
        return answer["translatedText"] if status == 200 else answer["error"]

    def form(**fields):
        return urllib.parse.urlencode({"target": "es", **fields}).encode()

    assert translated(form(q=CAT[0], source="", format="", alternatives="")) == CAT[1]
    assert translated(form(**{"q[0]": CAT[0], "q[1]": BIRD[0]})) == [CAT[1], BIRD[1]]
    assert translated(form(**{"q[]": CAT[0]})) == [CAT[1]]
    assert translated(json.dumps({"q": CAT[0], "target": "es"}).encode("utf-8-sig")) == CAT[1]
    assert "not in UTF-8" in translated(form(q="café".encode("latin-1")))


def test_opus_cats_routes_as_its_plugins_spell_them(server):
    pair = {"tokenCode": KEY, "srcLangCode": "eng", "trgLangCode": "es-ES", "modelTag": '""'}
    status, body = server.call("/MtRestService/TranslateJson", input=CAT[0], **pair)
    assert (status, body["translation"], body["Translation"]) == (200, CAT[1], CAT[1])
    assert "".join(body["SegmentedTranslation"]).replace("▁", " ").strip() == CAT[1]
    assert body["SegmentedAlignmentSourceToTarget"]["0"] == [0]
    assert server.call("/MTRestService/ListSupportedLanguagePairs", tokenCode=KEY) == (200, ["en-es"])
    assert server.call("/MTRestService/GetLanguagePairModelTags", **pair) == (200, ["animals"])
    assert (
        "is ready" in server.call("/MTRestService/CheckModelStatus", tokenCode=KEY, sourceCode="en", targetCode="es")[1]
    )
    assert server.call("/MTRestService/TranslateJson", input=CAT[0], **{**pair, "tokenCode": "0"})[0] == 403


def upload(server, name, content):
    fields = {"source": "auto", "target": "es", "api_key": KEY}
    return requests.post(f"{server.url}/translate_file", fields, files={"file": (name, content)})


def test_a_file_comes_back_in_its_format(server):
    document = docx.Document()
    document.add_paragraph(CAT[0])
    document.save(content := io.BytesIO())
    answer = upload(server, "../mi niño #1?.docx", content.getvalue()).json()
    download = requests.get(answer["translatedFileUrl"])
    assert docx.Document(io.BytesIO(download.content)).paragraphs[0].text == CAT[1]
    assert (
        urllib.parse.unquote(download.headers["Content-Disposition"])
        == "attachment; filename*=UTF-8''mi niño #1?.es.docx"
    )
    assert CAT[1] in requests.get(answer["reportUrl"]).content.decode()
    text = requests.get(upload(server, "a.txt", f"{CAT[0]}\r\n\r\n{BIRD[0]}").json()["translatedFileUrl"]).content
    assert text.decode() == f"{CAT[1]}\r\n\r\n{BIRD[1]}"
    assert upload(server, "a.json", '{\n"a" 1}').json()["error"].startswith("a.json, line 2: ")
    french = '<xliff version="1.2"><file source-language="fr"><body><trans-unit id="1"><source>Chat</source>'
    assert "translates fr to es" in upload(server, "a.xlf", f"{french}</trans-unit></body></file></xliff>").text
    assert "is a PDF" in upload(server, "a.pdf", "%PDF-1.7\n").json()["error"]
    assert requests.get(f"{server.url}/download_file/guess/a.txt").status_code == 404


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        ({"api_key": None}, {}, 403),
        ({"api_key": [KEY]}, {}, 403),
        ({"api_key": "ключ"}, {"Authorization": f"Bearer {KEY}"}, 200),
        ({}, {"Origin": "https://other.example"}, 403),
        ({}, {"Origin": "null"}, 403),
        ({}, {"Sec-Fetch-Site": "cross-site"}, 403),
        ({}, {"Host": "mt.example", "Origin": "https://mt.example"}, 200),
        ({"q": 3}, {}, 400),
        ({"q": "\ud800"}, {}, 400),
        ({"target": None}, {}, 400),
        ({"target": "x" * 100}, {}, 400),
        ({"q": "<a href='x", "format": "html"}, {}, 400),
        ({"q": ["a"] * (limits.MAX_TEXTS + 1)}, {}, 413),
        ({"q": "a" * (limits.MAX_CHARACTERS + 1)}, {}, 413),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_requests_get_a_status_and_a_message(server, body, headers, status):
    answer = server.call("/translate", {"q": CAT[0], "target": "es", "api_key": KEY, **body}, headers)
    assert (answer[0], "error" in answer[1]) == (status, status != 200)


def test_bodies_that_are_too_large_or_no_json_are_refused(server):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    connection.request("POST", "/translate", headers={"Content-Length": str(limits.MAX_BODY_BYTES + 1)})
    assert connection.getresponse().status == 413
    connection.close()
    for body in (b"{", b'{"q":' + b"[" * 100_000, b"\xff"):
        assert server.call("/translate", body)[0] == 400


def test_it_describes_itself_and_counts_and_logs_no_text_or_key(server):
    server.translate("Zanzibar sees 17 perro xyzzy corcel.", api_key=KEY)
    paths = server.call("/openapi.json")[1]["paths"]
    assert {"/translate", "/translate_file", "/v2/translate", "/MTRestService/TranslateJson", "/health"} <= set(paths)
    assert server.call("/health") == (200, {"status": "ok"})
    assert (server.call("/metrics")[0], server.call("/nothing")[0]) == (403, 404)
    metrics = server.call("/metrics", headers={"Authorization": f"Bearer {KEY}"})[1].decode()
    assert 'nmt_jax_requests_total{route="/translate",status="200"}' in metrics
    assert server.log.strip().endswith(f"Ready at {server.url}/")


def test_with_no_key_it_is_for_this_machine_alone_and_sigterm_finishes_what_is_in_flight(
    export, start_server, tmp_path, cli
):
    assert "needs --api_key_file" in cli("serve", f"--model={export}", "--host=0.0.0.0", status=2).err
    with start_server(tmp_path, f"--model={export}") as server:
        address = urllib.parse.urlsplit(server.url)
        assert "cannot be used" in cli("serve", f"--model={export}", f"--port={address.port}", status=2).err
        assert server.call("/languages", headers={"Host": "other.example"})[0] == 403
        assert server.call("/languages", headers={"Host": f"localhost:{address.port}"})[0] == 200

        body = json.dumps({"q": "\n".join([CAT[0]] * 1500), "target": "es"})
        head = f"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        with socket.create_connection((address.hostname, address.port)) as lost:
            lost.sendall((head + body).encode())
        connection = http.client.HTTPConnection(address.netloc)
        connection.request("POST", "/translate", body)
        assert server.translate(BIRD[0])["translatedText"] == BIRD[1]
        server.process.send_signal(signal.SIGTERM)
        assert json.load(connection.getresponse())["translatedText"] == "\n".join([CAT[1]] * 1500)
        assert server.process.wait() == 0
        assert "Traceback" not in server.log
