"""Many clients, clients that leave, lost workers, and stopping."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import storm
from namespaces import without_room
from scripted import chat_model
from serving import ENDLESS, Server, receive, serving
from workers import DEADLINE_S, Worker, freeze, rpc_list, wait_until, workers

GENERATED = "llamacpp:tokens_predicted_total"


def seeded_question(server, seed):
    messages = [
        {"role": "system", "content": "你是一个助手。" * (2 + 5 * (seed % 2))},
        {"role": "user", "content": f"question {seed} " * (1 + seed)},
    ]
    ask = server.streamed_chat if seed % 2 else server.chat
    completion = ask(messages, {"ignore_eos": True}, seed=seed, max_tokens=40 + 3 * seed)
    return completion.choices[0].message.content


@pytest.fixture(scope="module")
def alone():
    with Server(chat_model(), "-np", 1) as server:
        return [seeded_question(server, seed) for seed in range(16)]


@pytest.mark.parametrize("flags", ["-np 16", "-np 5 -c 450 -ub 40"], ids=["roomy", "crowded"])
def test_sixteen_seeded_requests_get_the_text_that_they_get_alone(alone, flags):
    with serving(None, *flags.split()) as server, ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda seed: seeded_question(server, seed), range(16))) == alone
    assert len(set(alone)) == 16


def test_a_common_prefix_is_computed_once():
    prompts = ["common " * 100 + str(index) for index in range(6)]
    with serving() as server:
        results = server.json("/completion", {"prompt": prompts, "n_predict": 2})
    first, *others = (result["timings"]["prompt_n"] for result in results)
    assert first == 702
    assert max(others) <= 16  # nobody waits for fewer tokens than that


@pytest.mark.parametrize("stream", [False, True])
def test_the_queue_is_bounded_and_a_client_that_leaves_frees_its_place(stream):
    body = ENDLESS | {"stream": stream}
    with serving(None, "-np", 1, "--max-queue", 1) as server:
        with server.send("/completion", body):
            server.wait_for_load(1, 0)
            with server.send("/completion", body):
                server.wait_for_load(1, 1)
                with pytest.raises(openai.RateLimitError, match="queue is full"):
                    server.chat(stream=stream)
            server.wait_for_load(1, 0)
        server.wait_for_load(0, 0)
        assert server.metric('shoal_requests_total{outcome="abandoned"}') == 2
        assert server.chat(max_tokens=1).usage.completion_tokens == 1


def test_a_client_that_leaves_unread_bytes_behind_frees_its_place():
    with serving(None, "--rpc-timeout", 600) as server:
        freeze(server.workers[0].process)
        with server.send("/completion", ENDLESS) as sock:
            server.wait_for_load(1, 0)
            sock.sendall(b"\r\n")
        server.wait_for_load(0, 0)
        server.workers[0].process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("stream", [False, True])
def test_work_stops_within_a_step_of_a_clients_leaving(stream):
    with serving(None, "--rpc-timeout", 600) as server:
        with server.send("/completion", ENDLESS | {"stream": stream}):
            wait_until(lambda: server.metric(GENERATED) > 0)
            freeze(server.workers[1].process)
            before = server.metric(GENERATED)
        server.wait_for_load(0, 0)
        server.workers[1].process.send_signal(signal.SIGCONT)
        assert server.chat(max_tokens=1).usage.completion_tokens == 1
        server.wait_for_load(0, 0)
        assert server.metric(GENERATED) <= before + 3  # one on its way, one in the step, and that


def streamed_text(sock):
    return "".join(event["content"] for event in receive(sock).events)


def states(server):
    return [node["state"] for node in server.json("/cluster")["nodes"]]


def creep(worker, condition):
    """Lets a frozen worker run in short bursts until the condition holds."""

    def run_briefly():
        worker.process.send_signal(signal.SIGCONT)
        time.sleep(0.002)
        freeze(worker.process)
        return condition()

    wait_until(run_briefly)


def test_a_lost_worker_is_a_pause_and_comes_back():
    body = ENDLESS | {"n_predict": 600}
    with serving() as server:
        expected = server.json("/completion", body)["content"]
        server.wait_for_load(0, 0)
        freeze(server.workers[1].process)
        sock = server.send("/completion", body | {"stream": True})
        creep(server.workers[1], lambda: server.metric(GENERATED) > 610)
        assert server.metric(GENERATED) < 1190
        server.workers[1].kill()
        assert streamed_text(sock) == expected
        wait_until(lambda: states(server) == ["serving", "lost"])
        with Worker("-t", 1, port=server.workers[1].port):
            wait_until(lambda: states(server) == ["serving", "serving"])
            assert server.json("/completion", body)["content"] == expected


def test_health_is_503_while_it_recovers_and_requests_wait():
    body = ENDLESS | {"n_predict": 20}
    with (
        workers(2, "-t", 1, "--no-cache") as cluster,
        Server(
            chat_model(), "--rpc", rpc_list(cluster), "-ts", "1,1", "--rpc-timeout", 600
        ) as server,
    ):
        expected = server.json("/completion", body)["content"]
        freeze(cluster[0].process)  # so that it cannot take the other's layers yet
        cluster[1].kill()
        first = server.send("/completion", body | {"stream": True})
        wait_until(lambda: server.request("/health").status == 503)
        assert "recovering" in server.refusal("/health", status=503)
        assert server.json("/cluster")["state"] == "recovering"
        second = server.send("/completion", body)
        cluster[0].process.send_signal(signal.SIGCONT)
        assert streamed_text(first) == receive(second).json["content"] == expected
        assert server.json("/health") == {"status": "ok"}


def test_only_requests_that_outgrow_the_remaining_nodes_fail(tmp_path):
    short = ENDLESS | {"n_predict": 20}
    long = short | {"prompt": "a" * 30000}
    flags = ("-ub", 8, "-np", 2, "--rpc-wait", 0.2, "--rpc-timeout", 600)
    with (
        workers(2, "-t", 1, "-m", "30M") as cluster,
        Server(
            chat_model(), "--rpc", rpc_list(cluster), *flags, prefix=without_room(tmp_path)
        ) as server,
    ):
        expected = server.json("/completion", short)["content"]
        server.wait_for_load(0, 0)
        freeze(cluster[1].process)
        sockets = []
        for body, load in [(long, (1, 0)), (short, (2, 0)), (long, (2, 1))]:
            sockets.append(server.send("/completion", body))
            server.wait_for_load(*load)
        cluster[1].kill()
        running, spared, queued = map(receive, sockets)
        assert spared.json["content"] == expected
        for reply in (running, queued):
            assert reply.status == 503
            assert "too short for a request of 30001" in reply.json["error"]["message"]
        assert server.request("/completion", long).json["error"]["n_ctx"] < 30000


def test_requests_fail_while_no_plan_fits_and_the_server_gets_well(tmp_path):
    body = ENDLESS | {"n_predict": 20}
    with (
        Worker("-t", 1) as worker,
        Server(
            chat_model(), "--rpc", worker.address, "--rpc-wait", 1, prefix=without_room(tmp_path)
        ) as server,
    ):
        expected = server.json("/completion", body)["content"]
        worker.kill()
        assert "No node came back" in server.refusal("/completion", body, 503)
        assert server.request("/health").status == 503
        with Worker("-t", 1, port=worker.port):
            server.wait_until_ready()
            assert server.json("/completion", body)["content"] == expected


def test_a_long_prompt_does_not_stall_a_short_request():
    with serving() as server, server.send("/completion", {"prompt": "a" * 30000}):
        server.wait_for_load(1, 0)
        assert server.json("/completion", ENDLESS | {"n_predict": 8})["tokens_predicted"] == 8
        server.wait_for_load(1, 0)
        assert server.metric("llamacpp:prompt_tokens_total") < 30000  # it counts when it is read


def test_the_port_answers_while_the_model_loads():
    with Worker("-t", 1) as worker:
        freeze(worker.process)
        server = Server(
            chat_model(), "--rpc", worker.address, "--rpc-timeout", 600, "--rpc-wait", 600
        )
        try:
            server.wait_for_port()
            assert server.refusal("/health", status=503) == "Loading model"
            assert server.refusal("/completion", ENDLESS, 503) == "Loading model"
            assert server.json("/cluster")["state"] == "loading"
            assert server.request("/").status == 200
            worker.process.send_signal(signal.SIGCONT)
            server.wait_until_ready()
        finally:
            server.close()


def test_the_cluster_report_follows_the_work():
    with serving() as server, server.send("/completion", ENDLESS | {"n": 8}):

        def busy_report():
            report = server.json("/cluster")
            is_busy = any(node["is_bottleneck"] for node in report["nodes"])
            return is_busy and all(node["round_trip_ms"] for node in report["nodes"]) and report

        report = wait_until(busy_report)
        nodes = report["nodes"]
        assert [node["name"] for node in nodes] == [worker.address for worker in server.workers]
        assert [node["share"]["n_layers"] for node in nodes] == [1, 1]
        assert max(nodes, key=lambda node: node["busy_fraction"])["is_bottleneck"]
        assert all(node["rss_bytes"] > node["share"]["weight_bytes"] for node in nodes)
        assert report["tokens_per_second"][-1] > 0


def test_an_idle_cluster_has_no_bottleneck():
    with serving() as server:

        def has_mark():
            return any(node["is_bottleneck"] for node in server.json("/cluster")["nodes"])

        assert not has_mark()
        with server.send("/completion", ENDLESS | {"n": 8}):
            wait_until(has_mark)
        server.wait_for_load(0, 0)
        assert not has_mark()


def test_a_stop_lets_running_answers_finish_and_turns_others_away():
    body = ENDLESS | {"n_predict": 50}
    with serving(None, "-np", 1, "--rpc-timeout", 600) as server:
        expected = server.json("/completion", body)["content"]
        server.wait_for_load(0, 0)
        freeze(server.workers[0].process)
        running = server.send("/completion", body | {"stream": True})
        server.wait_for_load(1, 0)
        queued = server.send("/completion", body)
        server.wait_for_load(1, 1)
        server.process.terminate()
        assert receive(queued).status == 503
        assert "stopping" in server.refusal("/completion", body, 503)
        server.workers[0].process.send_signal(signal.SIGCONT)
        assert streamed_text(running) == expected
        assert server.process.wait(DEADLINE_S) == 0


@pytest.mark.parametrize(("timeout", "n_signals"), [(0.2, 1), (600, 2)])
def test_a_stop_cuts_answers_off_with_an_error(timeout, n_signals):
    with Server(chat_model(), "--stop-timeout", timeout) as server:
        stream = server.chat(extra={"ignore_eos": True}, stream=True)
        server.wait_for_load(1, 0)
        for _ in range(n_signals):
            server.process.send_signal(signal.SIGINT)
            server.wait_for_log("stopping once")
        with pytest.raises(openai.APIError, match="the server is stopping"):
            list(stream)
        assert server.process.wait(DEADLINE_S) == 0


@pytest.mark.parametrize("is_lost_first", [True, False])
def test_a_stop_does_not_wait_for_a_recovery(is_lost_first):
    with serving(None, "--rpc-timeout", 600, "--stop-timeout", 600) as server:
        stream = server.chat(extra={"ignore_eos": True}, stream=True)
        server.wait_for_load(1, 0)
        freeze(server.workers[0].process)
        if is_lost_first:
            server.workers[1].kill()
            wait_until(lambda: server.request("/health").status == 503)
        server.process.terminate()
        server.wait_for_log("stopping once")
        server.workers[1].kill()
        with pytest.raises(openai.APIError, match="the server is stopping"):
            list(stream)
        assert server.process.wait(DEADLINE_S) == 0


def test_a_storm_of_mixed_requests():
    outcomes, _ = storm.run(n_requests=160, n_clients=16)
    assert sum(outcomes.values()) == 160
    assert outcomes.keys() >= {"right", "left", "refused"}


def test_a_listed_master_that_keeps_layers_is_reported_once():
    with (
        Worker("-t", 1) as worker,
        Server(chat_model(), "--rpc", f"local,{worker.address}", "-ngl", 1) as server,
    ):
        nodes = server.json("/cluster")["nodes"]
        assert [node["name"] for node in nodes] == ["local", worker.address]
        assert nodes[0]["state"] == "serving"
        assert server.request("/metrics").content.count(b'shoal_node_up{node="local"}') == 1


def test_a_request_that_only_fills_the_cache_counts_no_generated_token():
    with Server(chat_model()) as server:
        server.json("/completion", {"prompt": "abc", "n_predict": 0})
        wait_until(lambda: server.metric("llamacpp:prompt_tokens_total") == 4, server.log)
        assert server.metric(GENERATED) == 0
