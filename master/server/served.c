#include "master/server/served.h"

#include <string.h>
#include <time.h>

#include "engine/text/chat/thinking.h"

/* Qwen3-Coder and GLM have Hermes's markers, with tags between them. */
static enum tool_format find_tool_format(const struct chat_template *template) {
    if (chat_template_uses_harmony(template))
        return TOOLS_HARMONY;
    if (!chat_template_takes_tools(template))
        return TOOLS_EXPLAINED;
    if (chat_template_mentions(template, CALL_OPEN) &&
        !chat_template_mentions(template, "<function=") &&
        !chat_template_mentions(template, "<arg_key>"))
        return TOOLS_HERMES;
    return chat_template_mentions(template, "<|start_header_id|>ipython") ? TOOLS_LLAMA
                                                                          : TOOLS_EXPLAINED;
}

bool served_complete(struct served *served, struct error *err) {
    const char *path = gguf_path(model_gguf(served->model)), *slash = strrchr(path, '/');
    served->name = served->alias ? served->alias : slash ? slash + 1 : path;
    served->started = time(NULL);
    served->tool_format = find_tool_format(served->template);
    served->markers = thinking_markers_of(served->template);
    const char *const markers[] = {served->markers->open,
                                   served->markers->close,
                                   CALL_OPEN,
                                   CALL_CLOSE,
                                   served->tool_format == TOOLS_LLAMA ? LLAMA_CALL_TAG : NULL,
                                   NULL};
    return lexicon_init(&served->lexicon, served->tokenizer, markers, err);
}

void served_clear(struct served *served) {
    lexicon_clear(&served->lexicon);
}
