#include "master/terminal/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "engine/base/buffer.h"
#include "engine/base/clock.h"
#include "engine/base/units.h"
#include "kernels/numbers.h"

#define ERASE_LINE "\r\033[K"

static const char *const colours[] = {
    [STYLE_PLAIN] = "0",    [STYLE_DIM] = "2",    [STYLE_BOLD] = "1",
    [STYLE_WARNING] = "33", [STYLE_ERROR] = "31",
};

bool terminal_is_capable(int descriptor) {
    const char *kind = getenv("TERM");
    return isatty(descriptor) && !(kind && strcmp(kind, "dumb") == 0);
}

static int copy_descriptor = -1;

bool terminal_copy_to(const char *path, struct error *err) {
    copy_descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return copy_descriptor >= 0 || fail(err, "cannot write to %s: %s", path, strerror(errno));
}

static void append_time(struct buffer *out) {
    char text[32] = "";
    struct tm parts;
    if (localtime_r(&(time_t){time(NULL)}, &parts))
        strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S%z ", &parts);
    buffer_append_text(out, text);
}

/* In one write, so that other programs' lines stay apart. Under stderr's lock. */
static void copy_line(const struct buffer *line) {
    static bool has_warned;
    if (copy_descriptor < 0 || write(copy_descriptor, line->data, line->size) >= 0 || has_warned)
        return;
    fprintf(stderr, "warning: cannot write to the log's file: %s\n", strerror(errno));
    has_warned = true;
}

static void print_line(enum terminal_style style, const char *text, bool shows_time) {
    const bool is_capable = terminal_is_capable(STDERR_FILENO);
    const char *no_colour = getenv("NO_COLOR");
    const bool has_colour = is_capable && style != STYLE_PLAIN && !(no_colour && *no_colour);
    struct buffer timed = {0};
    if (shows_time || copy_descriptor >= 0)
        append_time(&timed);
    flockfile(stderr);
    /* A bar leaves the cursor at its start, so this erases a bar and nothing else. */
    if (is_capable)
        fputs("\033[K", stderr);
    if (has_colour)
        fprintf(stderr, "\033[%sm", colours[style]);
    fprintf(stderr, "%s%s%s\n", shows_time ? buffer_text(&timed) : "", text,
            has_colour ? "\033[0m" : "");
    buffer_printf(&timed, "%s\n", text);
    copy_line(&timed);
    funlockfile(stderr);
    buffer_free(&timed);
}

void terminal_line(enum terminal_style style, const char *format, ...) {
    char start[sizeof(struct error) + 64]; /* so that an error can be told without memory */
    va_list arguments;
    va_start(arguments, format);
    const int size = vsnprintf(start, sizeof start, format, arguments);
    va_end(arguments);
    char *whole = size >= (int)sizeof start ? malloc((size_t)size + 1) : NULL;
    va_start(arguments, format);
    if (whole)
        vsnprintf(whole, (size_t)size + 1, format, arguments);
    va_end(arguments);
    print_line(style, whole ? whole : start, false);
    free(whole);
}

void terminal_event(const char *line) {
    print_line(STYLE_PLAIN, line, true);
}

static size_t terminal_width(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

static void append_bar(struct buffer *line, double fraction) {
    enum { N_CELLS = 20 };
    buffer_append_text(line, " [");
    for (int cell = 1; cell <= N_CELLS; cell++)
        buffer_append_text(line, cell <= fraction * N_CELLS ? "=" : " ");
    buffer_printf(line, "] %3d%%", (int)(100 * fraction));
}

static void append_bytes(struct buffer *line, uint64_t done, uint64_t total, double rate) {
    buffer_printf(line, "  %s", units_size(done).text);
    if (total)
        buffer_printf(line, " of %s", units_size(total).text);
    if (!isnan(rate))
        buffer_printf(line, ", %s/s", units_size((uint64_t)rate).text);
}

static void append_tokens(struct buffer *line, uint64_t done, uint64_t total, double rate) {
    buffer_printf(line, "  %zu of %zu tokens", (size_t)done, (size_t)total);
    if (rate > 0)
        buffer_printf(line, ", %.1f t/s", rate);
}

void progress_update(struct progress *progress, uint64_t done, uint64_t total) {
    const double now = clock_seconds();
    if (progress->started_at == 0 || done < progress->first) {
        progress->started_at = now;
        progress->first = done;
    }
    if (now - progress->drawn_at < 0.08 || !terminal_is_capable(STDERR_FILENO))
        return;
    progress->drawn_at = now;

    struct buffer line = {0};
    buffer_append_text(&line, progress->label);
    if (total)
        append_bar(&line, (double)done / (double)total);
    const double seconds = now - progress->started_at;
    const double rate = seconds > 0.5 ? (double)(done - progress->first) / seconds : NAN;
    (progress->counts_tokens ? append_tokens : append_bytes)(&line, done, total, rate);
    /* A line that wrapped could not be drawn over. */
    const int size = (int)min_size(line.size, terminal_width() - 1);
    fprintf(stderr, ERASE_LINE "%.*s\r", size, buffer_text(&line));
    buffer_free(&line);
}

void progress_end(struct progress *progress) {
    if (progress->drawn_at != 0)
        fputs(ERASE_LINE, stderr);
    *progress =
        (struct progress){.label = progress->label, .counts_tokens = progress->counts_tokens};
}
