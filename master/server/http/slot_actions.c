/* llama-server's actions on a slot. All slots share one cache, so a slot stands for the text of its
 * latest answer. The model's thread does only what needs the scheduler, and files are read and
 * written on the connection's. */
#include <stdlib.h>

#include "engine/base/clock.h"
#include "kernels/numbers.h"
#include "master/saved/slot_file.h"
#include "master/server/http/slots.h"
#include "master/server/request/fields.h"
#include "master/server/service/service.h"

struct action {
    struct call *call;
    size_t index;
    const char *filename;
    double started_at;

    struct store *store;
    struct saved_form form;
    struct saved_text texts[2]; /* a short one, and a long one for LongRoPE */
    bool has_texts, has_tokens;
    struct buffer tokens;
};

static struct kept_text kept_text_of(const struct action *action) {
    return (struct kept_text){.cache_owner = action->call->key_number,
                              .tokens = BUFFER_ITEMS(&action->tokens, int32_t),
                              .n_tokens = BUFFER_COUNT(&action->tokens, int32_t)};
}

static bool is_own(const struct action *action, const struct slot *slot) {
    return slot->key_number == action->call->key_number;
}

/* False while an answer of the caller's is under way there. Another key's slot counts as empty. */
static bool take_tokens(struct action *action, const struct slot *slot) {
    if (!action->has_tokens && is_own(action, slot) && slot->task)
        return false;
    if (!action->has_tokens && is_own(action, slot))
        buffer_append(&action->tokens, slot->text.data, slot->text.size);
    return action->has_tokens = true;
}

static bool find_store(void *context, struct scheduler *scheduler, struct slot *slot) {
    struct action *action = context;
    (void)slot;
    action->store = scheduler_store(scheduler);
    return true;
}

static bool save_state(void *context, struct scheduler *scheduler, struct slot *slot) {
    struct action *action = context;
    if (!take_tokens(action, slot))
        return false;
    const struct kept_text text = kept_text_of(action);
    if (!scheduler_save_text(scheduler, &text))
        return false;
    action->has_texts = scheduler_name_text(scheduler, text.cache_owner, text.n_tokens,
                                            &action->form, action->texts);
    action->texts->tokens = text.tokens;
    action->texts->n_tokens = text.n_tokens;
    return true;
}

static bool name_texts(void *context, struct scheduler *scheduler, struct slot *slot) {
    struct action *action = context;
    const size_t owner = action->call->key_number;
    (void)slot;
    action->has_texts =
        scheduler_name_text(scheduler, owner, 0, &action->form, &action->texts[0]) &&
        scheduler_name_text(scheduler, owner, SIZE_MAX, &action->form, &action->texts[1]);
    return true;
}

/* The state is in the store by now, so a slot that is at work can stay as it is. */
static bool give_tokens(void *context, struct scheduler *scheduler, struct slot *slot) {
    struct action *action = context;
    (void)scheduler;
    if (!slot->task) {
        buffer_free(&slot->text);
        buffer_append(&slot->text, action->tokens.data, action->tokens.size);
        slot->key_number = action->call->key_number;
    }
    return true;
}

static bool erase_state(void *context, struct scheduler *scheduler, struct slot *slot) {
    struct action *action = context;
    if (!take_tokens(action, slot))
        return false;
    const struct kept_text text = kept_text_of(action);
    action->has_texts =
        text.n_tokens == 0 || scheduler_name_text(scheduler, text.cache_owner, text.n_tokens,
                                                  &action->form, action->texts);
    if (text.n_tokens > 0 && action->has_texts) {
        scheduler_erase_text(scheduler, &text);
        buffer_free(&slot->text);
    }
    return true;
}

static bool run(struct action *action, slot_work *work) {
    return service_work_on_slot(action->call, action->index, work, action) &&
           (!action->tokens.failed ||
            call_refuse(action->call, HTTP_SERVER_ERROR, "out of memory"));
}

static bool check_plan(const struct action *action) {
    return action->has_texts ||
           call_refuse(
               action->call, HTTP_UNAVAILABLE,
               "no state can be saved, restored or erased until the model has its nodes again");
}

static void reply(const struct action *action, const char *const keys[3],
                  struct slot_file_totals totals) {
    call_reply(action->call, HTTP_OK,
               json_pack("{sI ss sI sI s{sf}}", "id_slot", (json_int_t)action->index, "filename",
                         action->filename, keys[0], (json_int_t)totals.n_tokens, keys[1],
                         (json_int_t)totals.bytes, "timings", keys[2],
                         1e3 * (clock_seconds() - action->started_at)));
}

static void save(struct action *action) {
    struct slot_file_totals totals;
    struct error err;
    if (!run(action, save_state) || !check_plan(action))
        return;
    if (slot_file_write(action->store, action->filename, action->texts, &totals, &err))
        reply(action, (const char *[]){"n_saved", "n_written", "save_ms"}, totals);
    else
        call_refuse(action->call, HTTP_BAD_REQUEST, "%s", err.message);
}

static void restore(struct action *action) {
    struct slot_file_totals totals;
    struct error err;
    if (!run(action, name_texts) || !check_plan(action))
        return;
    if (!slot_file_read(action->store, action->filename, action->texts, COUNT_OF(action->texts),
                        &action->tokens, &totals, &err))
        call_refuse(action->call, HTTP_BAD_REQUEST, "%s", err.message);
    else if (run(action, give_tokens))
        reply(action, (const char *[]){"n_restored", "n_read", "restore_ms"}, totals);
}

static void erase(struct action *action) {
    if (run(action, erase_state) && check_plan(action))
        call_reply(action->call, HTTP_OK,
                   json_pack("{sI sI}", "id_slot", (json_int_t)action->index, "n_erased",
                             (json_int_t)kept_text_of(action).n_tokens));
}

static const struct action_kind {
    const char *name;
    void (*carry_out)(struct action *action);
    bool has_file;
} kinds[] = {{"save", save, .has_file = true},
             {"restore", restore, .has_file = true},
             {"erase", erase, .has_file = false}};

static bool read_index(struct action *action) {
    const char *id = action->call->path + strlen("/slots/");
    action->index = strtoul(id, NULL, 10);
    return (*id && !id[strspn(id, "0123456789")] &&
            action->index < action->call->served->n_parallel) ||
           call_refuse(action->call, HTTP_BAD_REQUEST, "a slot's id is from 0 to %u",
                       action->call->served->n_parallel - 1);
}

static bool read_filename(struct action *action) {
    const json_t *body = action->call->body, *filename = field(body, "filename");
    struct error err;
    action->filename = json_string_value(filename);
    return (field_require(body, "filename", JSON_STRING, &err) &&
            slot_file_check_name(action->filename, json_string_length(filename), &err)) ||
           call_refuse(action->call, HTTP_BAD_REQUEST, "%s", err.message);
}

static bool check_folder(struct action *action) {
    return run(action, find_store) &&
           ((action->store && store_folder(action->store)) ||
            call_refuse(action->call, HTTP_NOT_SUPPORTED,
                        "a slot can be saved, restored or erased only for a model that answers, on "
                        "a server that was started with --slot-save-path"));
}

void handle_slot_action(struct call *call) {
    struct action action = {.call = call, .started_at = clock_seconds()};
    const struct action_kind *kind = kinds;
    while (kind < kinds + COUNT_OF(kinds) &&
           (!call->query.action || strcmp(kind->name, call->query.action) != 0))
        kind++;
    if (!check_folder(&action) || !read_index(&action))
        return;
    if (kind == kinds + COUNT_OF(kinds))
        call_refuse(call, HTTP_BAD_REQUEST, "?action= is save, restore or erase");
    else if (!kind->has_file || read_filename(&action))
        kind->carry_out(&action);
    for (size_t i = 0; i < COUNT_OF(action.texts); i++)
        buffer_free(&action.texts[i].pages);
    buffer_free(&action.tokens);
}
