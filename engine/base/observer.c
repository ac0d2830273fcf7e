#include "engine/base/observer.h"

#include <stdarg.h>
#include <stdio.h>

bool observer_check(const struct observer *observer, struct error *err) {
    return !observer_flag_is_set(observer->interrupted) || fail(err, "interrupted");
}

bool observer_progress(const struct observer *observer, const char *task, uint64_t done_bytes,
                       uint64_t total_bytes, struct error *err) {
    if (observer->progress)
        observer->progress(observer->context, task, done_bytes, total_bytes);
    return observer_check(observer, err);
}

void observer_notice(const struct observer *observer, const char *format, ...) {
    if (!observer->notice)
        return;
    struct error line;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.message, sizeof line.message, format, arguments);
    va_end(arguments);
    observer->notice(observer->context, line.message);
}
