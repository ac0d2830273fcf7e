/* Finds out what a template can take, by rendering small conversations. */
#pragma once

#include "engine/text/chat/render.h"

/* Sets of enum fit. */
struct template_needs {
    unsigned always;
    unsigned on_failure; /* for conversations that do not come through with those alone */
    bool takes_any;      /* some conversation came through whole */
};

/* For requests with tools, or for those without. */
struct template_needs probe_template(struct renderer renderer, bool with_tools);
