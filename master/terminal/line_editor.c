#include "master/terminal/line_editor.h"

#include <histedit.h>
#include <locale.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/text/utf8.h"
#include "kernels/numbers.h"
#include "master/terminal/interrupt.h"
#include "master/terminal/terminal.h"

enum { HISTORY_LINES = 1000 };

struct line_editor {
    EditLine *line;
    History *history;
    bool is_pasting, is_continuing;
};

static struct line_editor *editor_of(EditLine *line) {
    void *editor = NULL;
    el_get(line, EL_CLIENTDATA, &editor);
    return editor;
}

static const char *prompt_text(EditLine *line) {
    return editor_of(line)->is_continuing ? ". " : "> ";
}

static unsigned char on_paste_start(EditLine *line, int key) {
    (void)key;
    editor_of(line)->is_pasting = true;
    return CC_NORM;
}

static unsigned char on_paste_end(EditLine *line, int key) {
    (void)key;
    editor_of(line)->is_pasting = false;
    return CC_NORM;
}

/* Asks the terminal to put marks around pasted text, or to stop. */
static void mark_pastes(bool is_on) {
    if (terminal_is_capable(STDERR_FILENO))
        fputs(is_on ? "\033[?2004h" : "\033[?2004l", stderr);
}

static void note_signal(int number);

static void set_handler(int number, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART}, before;
    sigemptyset(&action.sa_mask);
    if (sigaction(number, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
        sigaction(number, &action, NULL);
}

static void resize(EditLine *line, int number) {
    (void)number;
    el_resize(line);
}

/* A shell may have changed the terminal's mode, and written on the screen. */
static void resume(EditLine *line, int number) {
    (void)number;
    el_set(line, EL_PREP_TERM, 0);
    el_set(line, EL_PREP_TERM, 1);
    mark_pastes(true);
    el_set(line, EL_REFRESH);
}

/* Lets the signal have its usual effect, with the terminal as it was found. */
static void step_aside(EditLine *line, int number) {
    mark_pastes(false);
    el_set(line, EL_PREP_TERM, 0);
    set_handler(number, SIG_DFL);
    raise(number);
    set_handler(number, note_signal);
    note_signal(SIGCONT); /* which does not come if the kernel has discarded the stop */
}

/* libedit's own handlers use the editor on whichever thread a signal lands, even while it is being
 * freed, and pass the signal on to the whole process group. These only take a note, on which the
 * reading thread acts. */
static const struct {
    int number;
    void (*act)(EditLine *line, int number);
} watched[] = {
    {.number = SIGWINCH, .act = resize},
    {.number = SIGQUIT, .act = step_aside},
    {.number = SIGTSTP, .act = step_aside},
    {.number = SIGCONT, .act = resume},
};
static atomic_bool has_come[COUNT_OF(watched)];

static void note_signal(int number) {
    for (size_t i = 0; i < COUNT_OF(watched); i++)
        if (watched[i].number == number)
            has_come[i] = true;
    interrupt_wake();
}

static void watch_signals(bool is_on) {
    for (size_t i = 0; i < COUNT_OF(watched); i++)
        set_handler(watched[i].number, is_on ? note_signal : SIG_DFL);
}

static bool read_byte(EditLine *line, char *byte) {
    while (!interrupt_is_pending()) {
        for (size_t i = 0; i < COUNT_OF(watched); i++)
            if (atomic_exchange(&has_come[i], false))
                watched[i].act(line, watched[i].number);
        if (interrupt_await_input(STDIN_FILENO))
            return read(STDIN_FILENO, byte, 1) == 1;
    }
    return false;
}

static int read_character(EditLine *line, wchar_t *character) {
    char bytes[4];
    size_t size = 0;
    do {
        if (!read_byte(line, &bytes[size++]))
            return 0;
    } while (size < sizeof bytes && utf8_complete_size(bytes, size) == 0);
    uint32_t code_point;
    *character = (wchar_t)(utf8_decode(bytes, size, &code_point) ? code_point : UTF8_REPLACEMENT);
    return 1;
}

/* Answers are UTF-8 whatever the locale says, so typing must be too. */
static void use_utf8_locale(void) {
    static const char *const names[] = {"C.UTF-8", "en_US.UTF-8", ""};
    for (size_t i = 0; i < COUNT_OF(names) && !setlocale(LC_CTYPE, names[i]); i++)
        continue;
}

static void configure(struct line_editor *editor) {
    static const char *const bindings[][2] = {
        {"\\e[200~", "paste-start"},  {"\\e[201~", "paste-end"},
        {"^I", "ed-insert"},          {"^W", "ed-delete-prev-word"},
        {"^R", "em-inc-search-prev"}, {"\\e[3~", "ed-delete-next-char"},
        {"\\e[1~", "ed-move-to-beg"}, {"\\e[4~", "ed-move-to-end"},
        {"\\e[1;5C", "em-next-word"}, {"\\e[1;5D", "ed-prev-word"},
    };
    EditLine *line = editor->line;
    history(editor->history, &(HistEvent){0}, H_SETSIZE, HISTORY_LINES);
    history(editor->history, &(HistEvent){0}, H_SETUNIQUE, 1);
    el_set(line, EL_CLIENTDATA, editor);
    el_set(line, EL_EDITOR, "emacs");
    el_set(line, EL_PROMPT, prompt_text);
    el_set(line, EL_HIST, history, editor->history);
    el_set(line, EL_GETCFN, read_character);
    el_wset(line, EL_ADDFN, L"paste-start", L"Start pasted text", on_paste_start);
    el_wset(line, EL_ADDFN, L"paste-end", L"End pasted text", on_paste_end);
    for (size_t i = 0; i < COUNT_OF(bindings); i++)
        el_set(line, EL_BIND, bindings[i][0], bindings[i][1], NULL);
    el_source(line, NULL);
}

struct line_editor *line_editor_new(struct error *err) {
    use_utf8_locale();
    struct line_editor *editor = calloc(1, sizeof *editor);
    if (editor) {
        editor->line = el_init("shoal", stdin, stderr, stderr);
        editor->history = history_init();
    }
    if (!editor || !editor->line || !editor->history) {
        line_editor_free(editor);
        error_set(err, "cannot set up line editing: out of memory");
        return NULL;
    }
    configure(editor);
    return editor;
}

void line_editor_free(struct line_editor *editor) {
    if (!editor)
        return;
    if (editor->line)
        el_end(editor->line);
    if (editor->history)
        history_end(editor->history);
    free(editor);
}

static bool read_line(struct line_editor *editor, struct buffer *message) {
    int size;
    const char *text = el_gets(editor->line, &size);
    if (!text || size <= 0 || interrupt_is_pending())
        return false;
    size_t length = strcspn(text, "\r\n");
    const bool has_backslash = !editor->is_pasting && length > 0 && text[length - 1] == '\\';
    editor->is_continuing = editor->is_pasting || has_backslash;
    const size_t start = message->size;
    buffer_append(message, text, length - has_backslash);
    if (message->size > start)
        history(editor->history, &(HistEvent){0}, H_ENTER, message->data + start);
    if (editor->is_continuing)
        buffer_append_text(message, "\n");
    return true;
}

bool line_editor_read(struct line_editor *editor, struct buffer *message) {
    buffer_truncate(message, 0);
    watch_signals(true);
    el_resize(editor->line);
    mark_pastes(true);
    bool has_line;
    do
        has_line = read_line(editor, message);
    while (has_line && editor->is_continuing);
    mark_pastes(false);
    watch_signals(false);
    if (!has_line)
        fputc('\n', stderr);
    return has_line;
}
