"""The web page, in Chromium. $SHOAL_SCREENSHOTS names a folder that gets pictures of it."""

import os
import re
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import cued
import pytest
from mocks import vacant_port
from models import tiny_model
from playwright.sync_api import expect, sync_playwright
from routing import Router, fill
from scripted import chat_model, cued_model
from serving import Server, serving
from workers import DEADLINE_S, freeze, rpc_list, workers

HOSTILE = '<img src=x onerror="window.hacked=1"><script>window.hacked=1</script>'
MARKDOWN = [
    "<think>", f"Plan: {HOSTILE}", "</think>",
    "# Title\n\n", "Some **bold** and *slanted* `a<b` snake_case_name.\n\n",
    "1. one\n   - inner\n2. two\n\n", "> quoted\n\n", "| a | b |\n|---|---|\n| 1 | 水 |\n\n",
    "```c\nif (a < b)\n", "    return **p;\n```\n",
    f"{HOSTILE} [bad](javascript:alert(1)) [good](https://example.org/a) ![i](https://example.org/i)",
]  # fmt: skip
expect.set_options(timeout=1000 * DEADLINE_S)


def model():
    """A question's last character chooses the answer."""
    return cued_model({"?": MARKDOWN, "!": ["Short", " answer."]}, cued.HERMES)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if not program:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])


@pytest.fixture(scope="module")
def server():
    with serving(model()) as started:
        yield started


@contextmanager
def opened(browser, server, **options):
    """Checks that the page has no error of its own, and asks no other server for anything."""
    with browser.new_context(**options) as context:
        page, errors, urls = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(server.address)
        yield page
        assert errors == []
        assert all(url.startswith(f"{server.address}/") for url in urls)


def ask(page, text):
    """Returns the request's body, once the answer has ended."""
    with page.expect_request("**/chat/completions") as sent:
        page.get_by_label("Message", exact=True).fill(text)
        page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("button", name="Retry")).to_be_visible()
    return sent.value.post_data_json


def photograph(page, name):
    if folder := os.environ.get("SHOAL_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png")


def test_an_answer_shows_its_drafts(browser):
    with (
        Server(model(), "-md", model(), "--spec-fixed-depth") as drafting,
        opened(browser, drafting) as page,
    ):
        ask(page, "Well!")
        expect(page.locator(".speed")).to_contain_text("1 of 15 drafts right, 1.50 tokens a pass")


def test_a_long_prompt_shows_its_progress(browser):
    slow = chat_model(metadata={"llama.context_length": 1 << 17})
    with Server(slow, "-t", 1) as reading, opened(browser, reading) as page:
        page.get_by_label("Message", exact=True).fill("ab " * 40000)
        page.get_by_role("button", name="Send").click()
        progress = re.compile(r"reading the prompt: [1-9]\d* of 120\d+ tokens · about \d+ \w+ left")
        expect(page.locator(".speed")).to_have_text(progress)
        page.get_by_role("button", name="Stop").click()
        expect(page.locator(".speed")).to_have_text("stopped")


def test_a_picker_chooses_among_models_and_a_chat_remembers_its_own(browser, tmp_path):
    other = cued_model({"!": ["Other."]}, cued.HERMES)
    embedder = tiny_model(layers=1, metadata={"llama.pooling_type": 1})
    fill(tmp_path, {"a.gguf": model(), "b <i>.gguf": other, "embedder.gguf": embedder})
    with Router("--models-dir", tmp_path) as router, opened(browser, router) as page:
        old = {
            "version": 1,
            "id": "old",
            "changed": 1,
            "messages": [{"role": "user", "content": "Old"}],
        }
        page.evaluate("chat => localStorage.setItem('shoal.chat.old', JSON.stringify(chat))", old)
        page.reload()
        picker = page.get_by_label("Model")
        expect(picker.locator("option")).to_have_text(["a", "b <i>"])
        expect(page.locator("#state")).to_have_text("unloaded")
        picker.select_option("b <i>")
        assert ask(page, "First!")["model"] == "b <i>"
        expect(page.locator(".markdown")).to_have_text("Other.")
        expect(picker.locator("option")).to_have_text(["a", "b <i> (loaded)"])
        photograph(page, "picker")

        page.get_by_role("button", name="Old", exact=True).click()
        expect(page.get_by_label("Your message")).to_have_text("Old")
        picker.select_option("a")
        ask(page, "Again!")
        expect(page.locator(".markdown")).to_have_text("Short answer.")
        page.get_by_role("button", name="First!", exact=True).click()
        expect(picker).to_have_value("b <i>")


def test_markdown_is_rendered_and_no_text_becomes_html(browser, server):
    with opened(browser, server) as page:
        ask(page, f"**{HOSTILE}**?")
        answer = page.locator(".markdown")
        expected = {
            "h3": "Title",
            "strong": "bold",
            "em": "slanted",
            "p > code": "a<b",
            "ol ul": "inner",
        }
        expected |= {"blockquote": "quoted", "td:last-child": "水"}
        for selector, text in expected.items():
            expect(answer.locator(selector)).to_have_text(text)
        assert answer.locator("pre").inner_text() == "if (a < b)\n    return **p;"
        links = [link.get_attribute("href") for link in answer.locator("a").all()]
        assert links == ["https://example.org/a", "https://example.org/i"]
        expect(answer).to_contain_text(f"{HOSTILE} [bad](javascript:alert(1))")
        expect(page.locator("article.user")).to_have_text(f"**{HOSTILE}**?")
        expect(page.locator(".speed")).to_contain_text("t/s")
        thinking = page.locator("details div")
        expect(thinking).to_be_hidden()
        page.get_by_text("Thinking").click()
        assert thinking.inner_text() == f"Plan: {HOSTILE}"
        assert page.locator("main img, main script, aside img").count() == 0
        assert page.evaluate("window.hacked") is None
        photograph(page, "markdown")


def test_markdown_survives_every_prefix_and_unclosed_marks(browser, server):
    texts = ["".join(MARKDOWN[3:])[:end] for end in range(330)]
    texts += [
        mark * 3000 for mark in ("*a ", "**a ", "[", "`a``", "> ", "- ", "_a ", "|\n-|\n", "[a](")
    ]
    texts += [mark * 3000 for mark in ("http://(", "http://[", "http://.")]
    render = """async (texts) => {
        const { renderMarkdown } = await import("./markdown.js");
        return texts.map((text) => renderMarkdown(text).length);
    }"""
    with opened(browser, server) as page:
        assert all(page.evaluate(render, texts)[1:])


def test_a_bare_link_is_whole_and_leaves_out_the_sentences_punctuation(browser, server):
    paths = ["wiki/Köln", "Rust_(video_game)", "a_(b_(c))_d", "wiki/東京", "wiki/हिन्दी", "C++"]
    paths += ["Moore's_law", "Bose\u2013Einstein", "?a[]=1&b=%20#c", "", "v/a_b-"]
    frames = ["{}", "See {}.", "({})", "(see {}), or", "**{}**!", "<{}>", '"{}"?', "'{}'", "[{}]"]
    frames += ["见{}。好", "\uff08{}\uff09好", "„{}“", "{}…", "{}[1]:"]
    urls = [f"https://example.org/{path}" for path in paths] + ["http://[::1]:8080/a"]
    cases = [(frame.format(url), url) for url in urls for frame in frames]
    urls = ["https://example.com", "https://example.com/a", "https://example.org/wiki/Köln"]
    prose = ["了解更多", "에서", "を見て", "サイト", "ครับ"]
    cases += [(f"请访问{url}{words}", url) for url in urls for words in prose]
    paths = ["wiki/北京", "wiki/北京2008年", "wiki/コーヒー", "wiki/Category:서울_(도시)", "?q=水"]
    cases += [(f"https://example.org/{path}",) * 2 for path in paths]
    render = """async (texts) => {
        const { renderMarkdown } = await import("./markdown.js");
        const links = (text) => [...renderMarkdown(text)[0].querySelectorAll("a")];
        return texts.map((text) => links(text).map((a) => [a.getAttribute("href"), a.text]));
    }"""
    with opened(browser, server) as page:
        found = page.evaluate(render, [text for text, _ in cases])
    for (text, url), links in zip(cases, found, strict=True):
        assert links == [[url, url]], text


def test_settings_and_history_are_sent_and_kept(browser, server):
    with opened(browser, server) as page:
        page.get_by_role("button", name="Settings").click()
        page.get_by_label("System prompt").fill("请简短")
        page.get_by_label("Temperature").fill("0")
        page.get_by_role("button", name="Save").click()
        ask(page, "first!")
        page.reload()
        sent = ask(page, "second!")
        contents = [message["content"] for message in sent.pop("messages")]
        assert contents == ["请简短", "first!", "Short answer.", "second!"]
        assert sent == {"temperature": 0, "stream": True, "return_progress": True}

        page.get_by_role("button", name="New chat").click()
        assert len(ask(page, "other!")["messages"]) == 2
        page.get_by_role("button", name="first!", exact=True).click()
        expect(page.locator("article")).to_have_count(4)
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Delete first!").click()
        page.reload()
        expect(page.locator("#chats .title")).to_have_text(["other!"])


def test_stop_and_retry_by_keyboard(browser):
    with Server(model(), "--ignore-eos", "-c", 200_000) as server, opened(browser, server) as page:
        page.keyboard.type("two")
        page.keyboard.press("Shift+Enter")
        page.keyboard.type("lines!\n")
        assert page.locator("article.user").inner_text() == "two\nlines!"
        for press_stop in (
            lambda: page.keyboard.press("Escape"),
            page.get_by_role("button", name="Stop").click,
        ):
            expect(page.locator(".markdown")).to_contain_text("Short answer.")
            server.wait_for_load(1, 0)
            press_stop()
            expect(page.locator(".speed")).to_contain_text("stopped")
            server.wait_for_load(0, 0)
            expect(page.get_by_label("Message", exact=True)).to_be_focused()
            page.keyboard.press("Shift+Tab")
            expect(page.get_by_role("button", name="Retry")).to_be_focused()
            page.keyboard.press("Enter")
        expect(page.locator("article")).to_have_count(2)


def test_closing_the_page_in_mid_answer_loses_nothing(browser):
    with serving(model(), "--rpc-timeout", 600) as server, opened(browser, server) as page:
        ask(page, "first!")
        freeze(server.workers[0].process)
        page.get_by_role("button", name="Retry").click()
        server.wait_for_load(1, 0)
        page.reload()
        expect(page.locator(".markdown")).to_have_text(["Short answer."])
        page.get_by_label("Message", exact=True).fill("second!")
        page.get_by_role("button", name="Send").click()
        page.reload()
        expect(page.locator("article.user")).to_have_text(["first!", "second!"])
        expect(page.locator(".speed").last).to_have_text("stopped")
        server.workers[0].process.send_signal(signal.SIGCONT)


def test_a_key_is_asked_for_and_errors_lose_no_text(browser):
    with (
        Server(model(), "--api-key", "secret", "-c", 128) as server,
        opened(browser, server) as page,
    ):
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type("secret\n")
        expect(page.locator("#state")).to_have_text("ready")
        ask(page, "short!")
        message = page.get_by_label("Message", exact=True)
        message.fill("long" * 50)
        message.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("the context holds 128")
        expect(message).to_have_value("long" * 50)
        server.kill()
        expect(page.locator("#state")).to_have_text("offline")
        page.get_by_role("button", name="Retry").click()
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        expect(page.locator(".markdown")).to_have_text(["Short answer."])


def test_the_cluster_is_shown_live(browser):
    with (
        serving(model(), "--ignore-eos") as server,
        opened(browser, server, color_scheme="dark") as page,
    ):
        nodes = page.locator(".node")
        expect(nodes.locator(".name")).to_have_text([worker.address for worker in server.workers])
        with server.send("/completion", {"prompt": "a", "n": 8}):
            expect(page.locator(".node.bottleneck")).to_contain_text("bottleneck")
            expect(page.locator("#rate")).not_to_have_text("0.0")
            for label in ("Layers", "Memory", "Busy", "Round trip"):
                expect(nodes.last).to_contain_text(label)
        server.workers[1].kill()
        expect(nodes.last.locator(".badge").last).to_have_text("lost")
        expect(nodes.first).to_contain_text("0–1, output")
        photograph(page, "lost")


def test_groups_links_and_a_missing_worker_are_shown(browser):
    with workers(4, "-t", 1) as cluster, vacant_port() as missing:
        nodes = ("--rpc", f"{rpc_list(cluster)},{missing}", "--rpc-wait", 0, "-ts", "1,1,1,1,1")
        flags = (tiny_model(), *nodes, "-sm", "tensor", "--group-size", 2)
        tall = {"viewport": {"width": 1280, "height": 1400}}
        with Server(*flags) as server, opened(browser, server, **tall) as page:
            names = page.locator(".group").last.locator(".node .name")
            expect(names).to_have_text([worker.address for worker in cluster[2:]])
            expect(page.locator(".link .name")).to_contain_text(["Sums", "Activations", "Sums"])
            expect(page.locator(".link .badge")).to_have_text(["direct"] * 3)
            expect(page.locator(".node").last).to_contain_text("missing")
            bottlenecks = server.json("/cluster")["bottlenecks"]
            expect(page.locator("#limits dd")).to_have_text([each["text"] for each in bottlenecks])
            blames_links = any(each["kind"] in ("sums", "hand_off") for each in bottlenecks)
            assert (page.locator(".link.bottleneck").count() > 0) == blames_links
            photograph(page, "groups")
        with Server(*flags, "--no-links") as server, opened(browser, server, **tall) as page:
            expect(page.locator(".link .badge")).to_have_text(["through the master"] * 3)
            expect(page.locator(".link").first).to_contain_text("--no-links is given")
            photograph(page, "groups-without-links")


@pytest.mark.parametrize(("scheme", "is_bright"), [("light", True), ("dark", False)])
def test_a_phone_in_light_and_dark(browser, server, scheme, is_bright):
    def has_bright_page():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) > 127

    phone = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
    with opened(browser, server, color_scheme=scheme, **phone) as page:
        ask(page, "w" * 200 + "?")
        for view, shown in [("Cluster", "#nodes"), ("Chats", "#chats"), ("Chat", "#composer")]:
            page.get_by_role("button", name=view, exact=True).tap()
            expect(page.locator(shown)).to_be_in_viewport()
            assert page.evaluate("document.documentElement.scrollWidth") == 360
            photograph(page, f"phone-{scheme}-{view.lower()}")
        assert page.evaluate("scroller.scrollWidth") == 360
        assert has_bright_page() == is_bright
        page.get_by_role("button", name="Settings").tap()
        page.get_by_label("Theme").select_option("dark" if is_bright else "light")
        photograph(page, f"phone-{scheme}-settings")
        page.get_by_role("button", name="Save").tap()
        assert has_bright_page() != is_bright
