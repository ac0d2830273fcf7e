"""`shoal run` as a chat, typed at a pseudo-terminal."""

import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from programs import shoal
from scripted import (
    ENDLESS,
    HELLO,
    STATISTICS,
    ask,
    leave,
    letters_model,
    on_terminal,
    scripted_model,
    type_at_prompt,
)
from workers import Worker, freeze, wait_until

UP, LEFT, BACKSPACE = "\033[A", "\033[D", "\x7f"


def chat(model, *flags, status=0):
    return on_terminal("-m", model, "-t", 1, *flags, status=status)


def test_a_later_turn_reuses_the_kv_cache():
    with chat(scripted_model(*HELLO)) as child:
        assert ask(child, "one") == (7, 0)
        assert "Hey!" in child.before
        assert ask(child, "two") == (7 + 5 + 6, 7 + 4)
        assert "Hey!" in child.before
        leave(child)


def test_a_cached_turn_gives_the_logits_of_the_whole_conversation(tmp_path):
    flags = ["--temp", 0, "--logits-out"]
    with chat(letters_model(), "-n", 3, *flags, tmp_path / "chat.npy") as child:
        ask(child, "one")
        answer = child.before.split("\r\n")[1][-3:]
        assert ask(child, "two")[1] > 0
        leave(child)
    raw = f"<|user|>one<|over|><|bot|>{answer}<|over|><|user|>two<|over|><|bot|>"
    whole = ["-no-cnv", "-p", raw, "-n", 3, *flags, tmp_path / "raw.npy"]
    shoal("-m", letters_model(), *whole)
    assert np.array_equal(np.load(tmp_path / "chat.npy")[3:], np.load(tmp_path / "raw.npy"))


def test_lines_can_be_edited_and_recalled():
    with chat(scripted_model(*HELLO)) as child:
        assert ask(child, f"水é12{LEFT}{LEFT}{BACKSPACE}")[0] == len("水12".encode()) + 4
        type_at_prompt(child, "/clear\r")
        assert ask(child, f"{UP}{UP}3")[0] == len("水123".encode()) + 4
        leave(child)


def test_a_message_may_have_several_lines():
    with chat(scripted_model(*HELLO)) as child:
        assert ask(child, "ab\\\rcd")[0] == len("ab\ncd") + 4
        type_at_prompt(child, "/clear\r")
        assert ask(child, "\033[200~a\tb\\\r\rcd\033[201~")[0] == len("a\tb\\\n\ncd") + 4
        leave(child)


def test_regen_asks_the_same_question_again():
    with chat(scripted_model(*HELLO), "-sys", "brief") as child:
        n_prompt, _ = ask(child, "one")
        assert ask(child, "/regen") == (n_prompt, n_prompt - 1)
        leave(child)


def test_ctrl_c_stops_the_answer_and_then_leaves():
    with chat(scripted_model(*ENDLESS), status=130) as child:
        for _ in range(2):
            type_at_prompt(child, "go\r")
            child.expect_exact("abab")
            child.sendintr()
            child.expect(STATISTICS)
        assert int(child.match[2]) >= 6 + 3
        child.expect_exact("> ")
        child.sendintr()


def test_ctrl_d_leaves():
    with chat(scripted_model(*HELLO)) as child:
        type_at_prompt(child, "\x04")


def test_an_idle_chat_sleeps_and_then_still_notices_a_frozen_worker():
    def wake_ups():
        threads = Path(f"/proc/{child.pid}/task").glob("*/status")
        return [
            line for file in threads for line in file.read_text().splitlines() if "ctxt" in line
        ]

    def sleeps_for_a_while():
        before = wake_ups()
        time.sleep(0.6)
        return wake_ups() == before

    with Worker("-d", "CPU", "-t", 1) as worker:
        remote = ("--rpc", worker.address, "--rpc-timeout", 1)
        with chat(scripted_model(*HELLO), *remote) as child:
            ask(child, "one")
            assert any(sleeps_for_a_while() for _ in range(10))
            freeze(worker.process)
            type_at_prompt(child, "two\r")
            child.expect_exact("silent for 1 s")
            child.expect_exact("Hey!")
            leave(child)
        worker.kill()


def test_a_command_may_have_blanks_around_it_but_no_more():
    with chat(scripted_model(*HELLO)) as child:
        assert ask(child, "/exit now")[0] == len("/exit now") + 4
        type_at_prompt(child, " /exit \r")


def test_help_lists_the_commands_and_is_no_part_of_the_chat():
    with chat(scripted_model(*HELLO)) as child:
        type_at_prompt(child, "/help\r")
        child.expect(r"/regen +answer.*/clear +start.*/exit +leave")
        assert ask(child, "one") == (7, 0)
        leave(child)


def test_an_unknown_command_is_sent_only_if_it_is_entered_again():
    with chat(scripted_model(*HELLO)) as child:
        type_at_prompt(child, "/hlep\r")
        child.expect_exact("There is no command /hlep; /help lists them")
        assert ask(child, "/hlep") == (len("/hlep") + 4, 0)
        leave(child)


@pytest.mark.parametrize("text", ["/no/such/path", "/dev", "/notes.txt", "/no_think why?"])
def test_a_path_or_a_sentence_may_start_with_a_slash(text):
    with chat(scripted_model(*HELLO)) as child:
        assert ask(child, text) == (len(text) + 4, 0)
        leave(child)


def test_editing_goes_on_after_a_stop_and_a_new_window_size():
    with chat(scripted_model(*HELLO)) as child:
        type_at_prompt(child, "ab")
        child.expect_exact("ab")
        child.kill(signal.SIGSTOP)
        os.waitid(os.P_PID, child.pid, os.WSTOPPED)
        child.setecho(True)  # as a shell would leave it
        child.setwinsize(24, 100)
        child.kill(signal.SIGCONT)
        wait_until(lambda: not child.getecho())
        child.expect_exact("> ab")
        child.sendcontrol("z")
        assert ask(child, f"{BACKSPACE}cd")[0] == len("acd") + 4
        leave(child)


def test_a_model_file_that_is_cut_short_meanwhile_gives_an_error(tmp_path):
    model = shutil.copy(scripted_model(*HELLO), tmp_path)
    with chat(model, status=1) as child:
        ask(child, "one")
        os.truncate(model, 0)
        type_at_prompt(child, "two\r")
        child.expect("error: .*the model's file (changed|was cut short)")


def test_a_prompt_on_a_terminal_gives_one_answer_unless_a_chat_is_asked_for():
    with chat(scripted_model(*HELLO), "-p", "one") as child:
        child.expect_exact("Hey!\r\n")
    with chat(scripted_model(*HELLO), "-p", "one", "-cnv") as child:
        child.expect_exact("Hey!\r\n")
        assert ask(child, "two")[1] > 0
        leave(child)


def test_a_chat_that_outgrows_its_context_drops_its_oldest_turns():
    with chat(scripted_model(*HELLO), "-c", 64) as child:
        assert [ask(child, "x" * 15)[0] for _ in range(3)] == [19, 42, 19]
        assert "dropped 2 turns from its start" in child.before
        leave(child)


def test_an_answer_that_fills_the_context_goes_on_without_the_oldest_turns():
    with chat(scripted_model(*HELLO), "-c", 64) as child:
        for size in (15, 15, 12):
            ask(child, "x" * size)
        assert "Hey!" in child.before
        assert "dropped" not in child.before
        child.expect_exact("dropped 2 turns from its start")
        leave(child)


def test_a_message_that_cannot_fit_is_refused_and_the_chat_goes_on():
    with chat(scripted_model(*HELLO), "-c", 64) as child:
        ask(child, "one")
        type_at_prompt(child, "x" * 70 + "\r")
        child.expect_exact("74 tokens, but the context holds 64")
        assert ask(child, "two") == (18, 11)
        leave(child)
