#include "master/commands/run/chat.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/units.h"
#include "engine/text/tokenizer/gauge.h"
#include "kernels/numbers.h"
#include "master/terminal/interrupt.h"
#include "master/terminal/line_editor.h"
#include "master/terminal/terminal.h"

static const char blanks[] = " \t\n";

/* A message without the blanks around it, if it is one short word; otherwise "". */
struct lone_word {
    char text[32];
};

struct chat {
    const struct generator *generator;
    struct conversation *conversation;
    bool is_single_turn, is_over;
    bool has_blank_turn;  /* the last answer failed before it began, and is kept only for /regen */
    struct buffer prompt; /* int32_t */
    struct lone_word held_back; /* the last message, if it was taken for a mistyped command */
};

static size_t prompt_size(const struct chat *chat) {
    return BUFFER_COUNT(&chat->prompt, int32_t);
}

static size_t context_size(const struct chat *chat) {
    return scheduler_context(chat->generator->runtime->scheduler);
}

static bool encode(struct chat *chat, size_t n_skipped, const struct answer *answer,
                   struct error *err) {
    if (!conversation_encode(chat->conversation, n_skipped, &chat->prompt, err))
        return false;
    buffer_append(&chat->prompt, answer->ids.data, answer->ids.size);
    return !chat->prompt.failed || fail_no_memory(err);
}

/* Dropping a turn makes the rest of the KV cache useless, so make room for many turns at once:
 * half the context. Nothing is dropped if that would not help. */
static bool make_prompt(struct chat *chat, const struct answer *answer, size_t *n_dropped,
                        struct error *err) {
    const size_t n_context = context_size(chat);
    const size_t n_old = conversation_n_turns(chat->conversation) - 1;
    size_t n_skipped = 0;
    if (!encode(chat, 0, answer, err))
        return false;
    for (size_t limit = n_context - 1; prompt_size(chat) > limit && n_skipped < n_old;) {
        limit = n_context / 2;
        if (!encode(chat, ++n_skipped, answer, err))
            return false;
    }
    if (prompt_size(chat) >= n_context)
        return fail(
            err,
            "this message makes a prompt of %zu tokens, but the context holds %zu, so it "
            "exceeds the available context size; shorten it, or start again with a larger -c",
            prompt_size(chat), n_context);
    conversation_drop_oldest(chat->conversation, n_skipped);
    *n_dropped += n_skipped;
    return true;
}

/* An answer that fills the context goes on as long as older turns can make way for it. */
static bool generate(struct chat *chat, struct answer *answer, size_t *n_dropped,
                     struct error *err) {
    size_t n_dropped_before;
    do {
        if (!generator_run(chat->generator, &chat->prompt, answer, err))
            return false;
        n_dropped_before = *n_dropped;
    } while (answer->finish == FINISH_CONTEXT && make_prompt(chat, answer, n_dropped, err) &&
             *n_dropped > n_dropped_before);
    return generator_end(answer, err);
}

static bool remember(struct chat *chat, const struct answer *answer, struct error *err) {
    struct buffer text = {0};
    const bool ok = answer_for_history(answer, &text, err) &&
                    conversation_answer(chat->conversation, buffer_text(&text), err);
    buffer_free(&text);
    return ok;
}

static void report_dropped(const struct chat *chat, size_t n_turns) {
    if (n_turns)
        terminal_warning("the chat outgrew its context of %zu tokens, so it dropped %zu turn%s "
                         "from its start",
                         context_size(chat), n_turns, plural(n_turns));
}

static bool has_lost_its_model(const struct chat *chat) {
    const struct gguf *file = model_gguf(cluster_model(chat->generator->runtime->cluster));
    return !gguf_check_unchanged(file, &(struct error){""});
}

static bool answer_question(struct chat *chat, struct error *err) {
    struct answer answer = {0};
    size_t n_dropped = 0;
    if (!make_prompt(chat, &answer, &n_dropped, err)) {
        terminal_line(STYLE_ERROR, "error: %s", err->message);
        conversation_drop_last_message(chat->conversation);
        return true;
    }
    report_dropped(chat, n_dropped);
    size_t n_dropped_meanwhile = 0;
    bool ok = generate(chat, &answer, &n_dropped_meanwhile, err);
    generator_report(chat->generator, &answer);
    report_dropped(chat, n_dropped_meanwhile);
    interrupt_clear();
    chat->is_over =
        chat->is_single_turn || answer.is_output_closed || (!ok && has_lost_its_model(chat));
    chat->has_blank_turn = answer.finish == FINISH_FAILED && answer.text.size == 0;
    if (answer.finish == FINISH_FAILED && !chat->is_over) {
        terminal_line(STYLE_ERROR, "error: %s", err->message);
        terminal_notice("The chat is kept, and /regen answers again.");
        ok = true;
    }
    if (answer.finish == FINISH_CANCELLED && answer.text.size == 0)
        conversation_drop_last_message(chat->conversation);
    else if (ok)
        ok = remember(chat, &answer, err);
    answer_free(&answer);
    return ok;
}

static bool answer_again(struct chat *chat, struct error *err) {
    if (conversation_n_turns(chat->conversation) == 0) {
        terminal_notice("There is no answer yet.");
        return true;
    }
    chat->has_blank_turn = false;
    conversation_drop_last_message(chat->conversation);
    return answer_question(chat, err);
}

static bool start_over(struct chat *chat, struct error *err) {
    (void)err;
    conversation_drop_oldest(chat->conversation, conversation_n_turns(chat->conversation));
    chat->has_blank_turn = false;
    terminal_notice("The chat starts over.");
    return true;
}

static bool leave(struct chat *chat, struct error *err) {
    (void)err;
    chat->is_over = true;
    return true;
}

static bool show_help(struct chat *chat, struct error *err);

static const struct action {
    const char *word, *help;
    bool (*act)(struct chat *chat, struct error *err);
} actions[] = {
    {.word = "/regen", .help = "answer the last question again", .act = answer_again},
    {.word = "/clear", .help = "start over, keeping the system message", .act = start_over},
    {.word = "/exit", .help = "leave, as Ctrl-D does", .act = leave},
    {.word = "/help", .help = "show this", .act = show_help},
};

static bool show_help(struct chat *chat, struct error *err) {
    (void)chat, (void)err;
    for (size_t i = 0; i < COUNT_OF(actions); i++)
        terminal_notice("%-8s%s", actions[i].word, actions[i].help);
    terminal_notice(
        "Ctrl-C stops an answer, and at the prompt it leaves. A \\ at the end continues "
        "a line.\nThe arrows and Ctrl-R recall earlier messages.");
    return true;
}

static struct lone_word lone_word_of(const char *message) {
    struct lone_word word = {""};
    message += strspn(message, blanks);
    const size_t length = strcspn(message, blanks);
    if (length < sizeof word.text && message[length + strspn(message + length, blanks)] == '\0')
        memcpy(word.text, message, length);
    return word;
}

/* A slash and a word, unless that is a path. */
static bool looks_like_command(const char *word) {
    return word[0] == '/' && word[1] && !strpbrk(word + 1, "/.*") && access(word, F_OK) != 0;
}

static bool ask(struct chat *chat, const char *message, struct error *err) {
    struct gauge gauge = {.tokenizer = chat->generator->tokenizer, .n_context = context_size(chat)};
    const bool may_fit = gauge_add(&gauge, message, strlen(message), err);
    gauge_clear(&gauge);
    if (!may_fit) {
        terminal_line(STYLE_ERROR, "error: %s", err->message);
        return true;
    }
    for (int i = 0; chat->has_blank_turn && i < 2; i++)
        conversation_drop_last_message(chat->conversation);
    chat->has_blank_turn = false;
    return conversation_ask(chat->conversation, message, err) && answer_question(chat, err);
}

static bool take_message(struct chat *chat, const char *message, struct error *err) {
    if (message[strspn(message, blanks)] == '\0')
        return true;
    const struct lone_word word = lone_word_of(message), held_back = chat->held_back;
    chat->held_back = (struct lone_word){""};
    for (size_t i = 0; i < COUNT_OF(actions); i++)
        if (strcmp(word.text, actions[i].word) == 0)
            return actions[i].act(chat, err);
    if (!looks_like_command(word.text) || strcmp(word.text, held_back.text) == 0)
        return ask(chat, message, err);
    chat->held_back = word;
    terminal_notice("There is no command %s; /help lists them. Enter it again to send it as text.",
                    word.text);
    return true;
}

bool chat_run(const struct generator *generator, struct conversation *conversation,
              bool is_single_turn, struct error *err) {
    struct line_editor *editor = line_editor_new(err);
    if (!editor)
        return false;
    terminal_line(STYLE_DIM, "Ctrl-C stops an answer, and at the prompt it leaves. A \\ at the end "
                             "continues a line.\n/regen answers again, /clear starts over, /exit "
                             "leaves, and /help tells more.");
    struct chat chat = {
        .generator = generator, .conversation = conversation, .is_single_turn = is_single_turn};
    struct buffer message = {0};
    bool ok = conversation_n_turns(conversation) == 0 || answer_question(&chat, err);
    while (ok && !chat.is_over) {
        fputc('\n', stderr);
        runtime_rest(generator->runtime);
        const bool has_message = line_editor_read(editor, &message);
        runtime_wake(generator->runtime);
        if (!has_message)
            break;
        ok = message.failed ? fail_no_memory(err) : take_message(&chat, buffer_text(&message), err);
    }
    buffer_free(&message);
    buffer_free(&chat.prompt);
    line_editor_free(editor);
    return ok;
}
