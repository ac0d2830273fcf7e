#include "master/commands/shared/encoding_flag.h"

const struct flag encoding_flags[] = {
    {"--encoding", "NAME",
     "what text files without a byte-order mark are in, such as windows-1252, GBK or Shift_JIS "
     "(default: UTF-8)",
     .parse = flag_parse_text},
    {0},
};
