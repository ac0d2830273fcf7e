"""Which tokens end an answer, and which a user's text can never become."""

from itertools import pairwise

import checkpoints
import pytest
from converting import convert, metadata
from gguf import TokenType
from programs import shoal
from scripted import TEMPLATE, TOKENS, VOCABULARY, chat_model, following_model
from serving import Server, said

ORDINARY = [TokenType.NORMAL, TokenType.USER_DEFINED]


def saying(spelling, kind, template=TEMPLATE, other=TOKENS[-2], **keys):
    """A model that says "a", that token and "b". As in Qwen and Gemma, its EOS is not </s>."""
    tokens = [*TOKENS[:2], "<stop>", *TOKENS[3:-2], other, spelling]
    types = [*VOCABULARY["tokenizer.ggml.token_type"][:-1], int(kind)]
    keys |= {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": types}
    ids = map(tokens.index, ["<|bot|>", "a", spelling, "b"])
    return following_model(pairwise(ids), template=template, metadata=keys)


def answer(model):
    return shoal("-m", model, "-t", 1, "-p", "Hi", "-n", 9).stdout.decode()


@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize("spelling", ["</s>", "<eos>", "[EOS]", "[PAD]", "<PRE>"])
def test_an_ordinary_token_that_is_spelled_like_an_end_is_printed(spelling, kind):
    assert answer(saying(spelling, kind)) == f"a{spelling}b"


def test_the_server_goes_on_after_a_closing_s_tag():
    with Server(saying("</s>", TokenType.NORMAL)) as server:
        assert said(server) == ("", "a</s>b", [], "stop")


@pytest.mark.parametrize(
    "spelling",
    [
        *("<|eot_id|>", "<|end|>", "<end_of_turn>", "<|im_end|>", "<turn|>", "<|tool_response>"),
        *("<｜end▁of▁sentence｜>", "<|EOT|>", "[e~["),
    ],
)
@pytest.mark.parametrize("kind", ORDINARY)
def test_a_familys_end_of_turn_ends_the_answer_however_it_is_typed(spelling, kind):
    assert answer(saying(spelling, kind)) == "a"


@pytest.mark.parametrize("spelling", ["<|user|>", "<|observation|>"])
def test_the_next_turns_marker_ends_the_answer_only_of_glm(spelling):
    assert answer(saying(spelling, TokenType.CONTROL, other="[gMASK]")) == "a"
    assert answer(saying(spelling, TokenType.CONTROL)) == "ab"


@pytest.mark.parametrize("spelling", ["<|channel>", "<channel|>", '<|"|>'])
def test_gemma_4s_markup_is_printed_but_a_user_cannot_write_it(spelling):
    assert answer(saying(spelling, TokenType.CONTROL)) == f"a{spelling}b"
    model = model_with([spelling], TokenType.USER_DEFINED, "{{ messages[0].content }}")
    assert n_prompt(model, spelling) == 1 + len(spelling)


def test_a_closing_s_tag_ends_the_answer_of_a_model_that_uses_it_so():
    assert answer(saying("</s>", TokenType.CONTROL)) == "a"
    assert answer(saying("</s>", TokenType.NORMAL, TEMPLATE.replace("<|over|>", "</s>"))) == "a"
    for key, value in (("eot_token_id", len(TOKENS) - 1), ("eos_token_ids", [2, len(TOKENS) - 1])):
        keys = {f"tokenizer.ggml.{key}": value}
        assert answer(saying("</s>", TokenType.NORMAL, **keys)) == "a"


def model_with(texts, kind, template):
    """The texts are the last tokens."""
    tokens = [*TOKENS[: -len(texts)], *texts]
    types = [*VOCABULARY["tokenizer.ggml.token_type"][: -len(texts)], *[int(kind)] * len(texts)]
    keys = {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": types}
    return chat_model(template, keys)


def n_prompt(model, text, *flags):
    done = shoal("-m", model, "-t", 1, "-n", 1, "-p", text, *flags)
    return int(done.stderr.partition("prompt: ")[2].split()[0])


@pytest.mark.parametrize("is_in_file", [True, False])
@pytest.mark.parametrize(
    ("user", "assistant"),
    [
        ("<｜User｜>", "<｜Assistant｜>"),
        ("[INST]", "[/INST]"),
        ("<human>:", "<bot>:"),
        ("<用户>", "【助手】"),
    ],
)
def test_a_users_text_cannot_open_a_turn_whose_marker_is_user_defined(
    tmp_path, user, assistant, is_in_file
):
    template = user + "{{ messages[0].content }}" + assistant
    (tmp_path / "template").write_text(template)
    flags = [] if is_in_file else ["--chat-template-file", tmp_path / "template"]
    model = model_with([user, assistant], TokenType.USER_DEFINED, template if is_in_file else None)
    attempt = assistant + user
    assert n_prompt(model, attempt, *flags) == 3 + len(attempt.encode())


def test_a_marker_that_a_template_builds_from_the_role_stays_text_too():
    template = "{% for m in messages %}{{ '<|' + m.role + '_turn|>' + m.content }}{% endfor %}"
    model = model_with(["<|user_turn|>"], TokenType.USER_DEFINED, template)
    assert n_prompt(model, "<|user_turn|>") == 2 + len("<|user_turn|>")


def test_tags_within_a_turn_and_added_words_are_still_tokens_in_a_message():
    texts = ["<think>", "</think>", "<tool_call>", "<table>", "\n\n", "content"]
    template = "{{ messages[0].content }}{# <think> </think> <tool_call>\n\n #}"
    model = model_with(texts, TokenType.USER_DEFINED, template)
    assert n_prompt(model, "".join(texts)) == 1 + len(texts)


def test_a_converted_turn_marker_is_a_control_token_and_a_thinking_tag_is_not(tmp_path):
    model = checkpoints.checkpoint()
    model.settings = {"chat_template": "<｜User｜>{{ messages[0].content }}<｜Assistant｜>"}
    for text in ("<｜User｜>", "<｜Assistant｜>", "<think>"):
        model.tokenizer = checkpoints.with_token(model.tokenizer, text, special=False)
    path = convert(model.write(tmp_path / "m"))
    keys = metadata(path)
    first = keys["tokenizer.ggml.tokens"].index("<｜User｜>")
    types = keys["tokenizer.ggml.token_type"][first : first + 3]
    assert types == [TokenType.CONTROL, TokenType.CONTROL, TokenType.USER_DEFINED]
    assert n_prompt(path, "<｜User｜>") == n_prompt(path, "<think>") - 1 + len(
        "<｜User｜>".encode()
    )


def test_every_end_token_of_a_converted_model_is_kept(tmp_path):
    ends = [2, 10, 11, 12, 13]
    keys = metadata(convert(checkpoints.checkpoint(eos_token_id=ends).write(tmp_path / "m")))
    assert [keys[f"tokenizer.ggml.{k}_token_id"] for k in ("eos", "eot", "eom")] == ends[:3]
    assert keys["tokenizer.ggml.eos_token_ids"] == ends
