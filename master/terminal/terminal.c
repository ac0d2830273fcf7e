#include "master/terminal/terminal.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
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

void terminal_line(enum terminal_style style, const char *format, ...) {
    const bool is_capable = terminal_is_capable(STDERR_FILENO);
    const char *no_colour = getenv("NO_COLOR");
    const bool has_colour = is_capable && style != STYLE_PLAIN && !(no_colour && *no_colour);
    flockfile(stderr);
    /* A bar leaves the cursor at its start, so this erases a bar and nothing else. */
    if (is_capable)
        fputs("\033[K", stderr);
    if (has_colour)
        fprintf(stderr, "\033[%sm", colours[style]);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputs(has_colour ? "\033[0m\n" : "\n", stderr);
    funlockfile(stderr);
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

void progress_update(struct progress *progress, uint64_t done_bytes, uint64_t total_bytes) {
    const double now = clock_seconds();
    if (progress->started_at == 0 || done_bytes < progress->first_bytes) {
        progress->started_at = now;
        progress->first_bytes = done_bytes;
    }
    if (now - progress->drawn_at < 0.08 || !terminal_is_capable(STDERR_FILENO))
        return;
    progress->drawn_at = now;

    struct buffer line = {0};
    buffer_append_text(&line, progress->label);
    if (total_bytes)
        append_bar(&line, (double)done_bytes / (double)total_bytes);
    buffer_printf(&line, "  %s", units_size(done_bytes).text);
    if (total_bytes)
        buffer_printf(&line, " of %s", units_size(total_bytes).text);
    const double seconds = now - progress->started_at;
    if (seconds > 0.5) {
        const double rate = (double)(done_bytes - progress->first_bytes) / seconds;
        buffer_printf(&line, ", %s/s", units_size((uint64_t)rate).text);
    }
    /* A line that wrapped could not be drawn over. */
    const int size = (int)min_size(line.size, terminal_width() - 1);
    fprintf(stderr, ERASE_LINE "%.*s\r", size, buffer_text(&line));
    buffer_free(&line);
}

void progress_end(struct progress *progress) {
    if (progress->drawn_at != 0)
        fputs(ERASE_LINE, stderr);
    *progress = (struct progress){.label = progress->label};
}
