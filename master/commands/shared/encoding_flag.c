#include "master/commands/shared/encoding_flag.h"

#include "engine/text/encoding.h"

static bool parse_encoding(const struct flag *flag, const char *text, void *field,
                           struct error *err) {
    return encoding_check_name(text, err) && flag_parse_text(flag, text, field, err);
}

const struct flag encoding_flags[] = {
    {"--encoding", "NAME",
     "what text without a byte-order mark is in, such as windows-1252, GBK or Shift_JIS "
     "(default: UTF-8)",
     .parse = parse_encoding},
    {0},
};
