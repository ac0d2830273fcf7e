"""Who may use the server: keys, origins and host names."""

import socket

import openai
import pytest
from programs import shoal
from scripted import chat_model
from serving import HELLO, Server, receive
from workers import DEADLINE_S

SHORT = {"prompt": "a", "n_predict": 1}


@pytest.fixture(scope="module")
def server():
    with Server(chat_model()) as started:
        yield started


def accepted(server, *keys):
    assert server.refusal("/props", status=401)
    statuses = {key: server.request("/props", headers={"X-Api-Key": key}).status for key in keys}
    return [key for key, status in statuses.items() if status == 200]


def test_keys(tmp_path):
    (tmp_path / "keys").write_bytes("\ufefffrom,file \r\n\r\nlast".encode())
    with Server(
        chat_model(), "--api-key", "first, second", "--api-key-file", tmp_path / "keys"
    ) as server:
        for key in ("first", "second", "from,file", "last"):
            client = server.client.with_options(api_key=key)
            assert client.chat.completions.create(model="x", messages=HELLO, max_tokens=1).choices
        assert server.request("/props", headers={"X-Api-Key": "last"}).status == 200
        with pytest.raises(openai.AuthenticationError):
            server.chat()
        for key in ("", "Bearer ", "Bearer firs", "Bearer first1", "Bearer from"):
            assert server.refusal("/completion", SHORT, 401, headers={"Authorization": key})
        for path in ("/props", "/metrics", "/cluster"):
            assert server.refusal(path, status=401)
        for path in ("/health", "/v1/models", "/", "/app.js"):
            assert server.request(path).status == 200


def test_a_key_from_the_environment():
    with Server(chat_model(), env={"SHOAL_API_KEY": "secret"}) as server:
        assert server.refusal("/props", status=401)
        assert server.request("/props", headers={"X-Api-Key": "secret"}).status == 200


def test_other_sites_pages_are_shut_out(server):
    foreign = {"Origin": "https://site.example"}
    assert "--cors-origins" in server.refusal("/completion", SHORT, 403, headers=foreign)
    assert server.refusal("/completion", None, 403, method="OPTIONS", headers=foreign)
    assert server.refusal("/completion", SHORT, 403, headers={"Origin": "null"})
    assert "Access-Control-Allow-Origin" not in server.request("/props", headers=foreign).headers
    for own in ({"Origin": server.address}, foreign | {"Sec-Fetch-Site": "same-origin"}):
        assert server.request("/completion", SHORT, headers=own).status == 200


def test_listed_origins_are_let_in():
    origin = "https://site.example"
    with Server(
        chat_model(),
        "--cors-origins",
        f"http://other.example,{origin}/",
        "--cors",
        "http://a.example",
        "--api-key",
        "k",
    ) as server:
        asking = {"Origin": origin, "Access-Control-Request-Headers": "authorization"}
        reply = server.request("/completion", method="OPTIONS", headers=asking)
        assert (reply.status, reply.headers["Access-Control-Allow-Headers"]) == (
            204,
            "authorization",
        )
        reply = server.request(
            "/completion", SHORT, headers={"Origin": origin, "Authorization": "Bearer k"}
        )
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, origin)
        assert server.refusal(
            "/completion", SHORT, 403, headers={"Origin": f"{origin}.evil.example"}
        )


def test_repeated_key_flags_all_count(tmp_path):
    flags = ["--api-key", "a", "--api-key", 'b, "c,d"']
    for name in ("e", "f,g"):
        (tmp_path / name).write_text(name)
        flags += ["--api-key-file", tmp_path / name]
    with Server(chat_model(), *flags) as server:
        assert accepted(server, "a", "b", "c,d", "c", "e", "f,g") == ["a", "b", "c,d", "e", "f,g"]


def test_comments_are_no_keys_however_the_file_was_saved(tmp_path):
    forms = [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
    flags, keys, others = [], [], ["# team keys", "desk", "# desk", "#retired", "retired", "#"]
    for i, (encoding, end) in enumerate(forms):
        lines = ["# team keys", f"alpha{i}  # desk", "", " #retired", f"be#ta{i}\t# Büro", "#"]
        (tmp_path / str(i)).write_bytes(end.join(lines).encode(encoding))
        flags += ["--api-key-file", tmp_path / str(i)]
        keys += [f"alpha{i}", f"be#ta{i}"]
        others += [f"alpha{i}  # desk", "be"]
    with Server(chat_model(), *flags) as server:
        assert accepted(server, *keys, *others) == keys


def test_keys_from_llama_servers_variables(tmp_path):
    (tmp_path / "keys").write_text("filed\n")
    with Server(chat_model(), env={"LLAMA_ARG_API_KEY_FILE": str(tmp_path / "keys")}) as server:
        assert accepted(server, "filed", "other") == ["filed"]
    variables = {"LLAMA_API_KEY": "a,b\r", "SHOAL_API_KEY": "c"}
    with Server(chat_model(), env=variables) as server:
        assert accepted(server, "a", "b", "c", "a,b") == ["a", "b", "c"]
    with Server(chat_model(), "--api-key", "typed", env=variables) as server:
        assert accepted(server, "a", "c", "typed") == ["typed"]


@pytest.mark.parametrize(
    ("flags", "variables", "named"),
    [
        (["--api-key", " "], {}, "--api-key"),
        (["--api-key", ""], {"LLAMA_API_KEY": "a"}, "--api-key"),
        (["--api-key-file", "/dev/null"], {}, "/dev/null"),
        (["--api-key-file", "-"], {}, "-"),
        ([], {"SHOAL_API_KEY": ""}, "SHOAL_API_KEY"),
        ([], {"LLAMA_API_KEY": ""}, "LLAMA_API_KEY"),
        ([], {"LLAMA_API_KEY": ' ,""'}, "LLAMA_API_KEY"),
        ([], {"LLAMA_ARG_API_KEY_FILE": ""}, "LLAMA_ARG_API_KEY_FILE"),
    ],
)
def test_a_source_without_a_key_does_not_leave_it_open(flags, variables, named):
    command = ["serve", "-m", "absent.gguf", "--port", 0, *flags]
    log = shoal(*command, env=variables, stdin=b"# none yet\n\n", status=1).stderr
    assert "there is no key in it" in log
    assert named in log
    assert "listening" not in log


def test_a_foreign_host_name_is_refused_on_every_route(server):
    foreign = {"Host": f"other.example:{server.port}"}
    for path in ("/", "/health", "/v1/models", "/props", "/cluster", "/absent"):
        assert "--allow-host" in server.refusal(path, status=403, headers=foreign)
    rebound = foreign | {"Origin": f"http://{foreign['Host']}", "X-Forwarded-Host": "localhost"}
    assert "other.example" in server.refusal("/completion", SHORT, 403, headers=rebound)


def test_its_own_names_are_answered(server):
    for host in ("localhost", "LocalHost.:80", "a.localhost", "[::1]:80", socket.gethostname()):
        assert server.request("/props", headers={"Host": host}).status == 200
    nameless = socket.create_connection(("127.0.0.1", server.port), DEADLINE_S)
    nameless.sendall(b"GET /health HTTP/1.0\r\n\r\n")
    assert receive(nameless).status == 200


def test_listed_host_names_are_answered():
    flags = ["--allow-host", "LLM.example:443", "--allow-host", "a.example, *.b.example"]
    with Server(chat_model(), *flags) as server:
        for host in ("llm.example", "a.example:8080", "x.b.example"):
            assert server.request("/props", headers={"Host": host}).status == 200
        for host in ("x.llm.example", "b.example", "a.example.other.example"):
            assert server.refusal("/props", status=403, headers={"Host": host})
    wrong = shoal("serve", "-m", "x", "--allow-host", "https://llm.example", status=2)
    assert "names, not URLs" in wrong.stderr


def test_a_key_makes_any_host_name_safe():
    with Server(chat_model(), "--api-key", "k") as server:
        assert (
            server.request("/props", headers={"Host": "a.example", "X-Api-Key": "k"}).status == 200
        )
