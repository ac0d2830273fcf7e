#include "master/server/served.h"

#include <string.h>
#include <time.h>

bool served_complete(struct served *served, struct error *err) {
    const char *path = gguf_path(model_gguf(served->model)), *slash = strrchr(path, '/');
    served->name = served->alias ? served->alias : slash ? slash + 1 : path;
    served->started = time(NULL);
    served->form = chat_template_form(served->template);
    return chat_template_lexicon(served->template, &served->lexicon, err);
}

void served_clear(struct served *served) {
    lexicon_clear(&served->lexicon);
}
