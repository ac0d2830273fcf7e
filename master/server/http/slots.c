#include "master/server/http/slots.h"

#include "kernels/numbers.h"
#include "master/server/answer/shapes.h"
#include "master/server/http/model_choice.h"
#include "master/server/json_build.h"
#include "master/server/service/service.h"

struct survey {
    const struct call *call;
    uint32_t n_context;
    json_t *slots;
    size_t n_free;
};

static json_t *describe_task(const struct slot *slot) {
    const struct api_request *request = slot->task->job->request;
    const size_t most = request->pooling ? 0 : request->max_tokens;
    json_t *params = request->pooling ? json_object() : shape_sampling(&request->sampling, most);
    const json_int_t n_remaining =
        most == SIZE_MAX ? -1 : (json_int_t)(most - min_size(slot->n_generated, most));
    return json_pack("{sI sI sI so s{sb sI sI}}", "id_task", (json_int_t)slot->task_number,
                     "n_prompt_tokens", (json_int_t)slot->n_prompt, "n_prompt_tokens_cache",
                     (json_int_t)slot->n_cached, "params",
                     json_build_set(params, "stream", json_boolean(request->streams)), "next_token",
                     "has_next_token", n_remaining != 0, "n_remain", n_remaining, "n_decoded",
                     (json_int_t)slot->n_generated);
}

/* Of another key's request, it shows only that the place is taken. */
static void add_slot(void *context, size_t index, const struct slot *slot) {
    struct survey *survey = context;
    json_t *shown = json_pack("{sI si sb}", "id", (json_int_t)index, "n_ctx",
                              (int)survey->n_context, "is_processing", slot->task != NULL);
    if (slot->task && slot->task->job->key_number == survey->call->key_number)
        json_object_update_new(shown, describe_task(slot));
    survey->slots = json_build_append(survey->slots, shown);
    survey->n_free += !slot->task;
}

void handle_slots(struct call *call) {
    struct survey survey = {.call = call,
                            .n_context = monitor_tally(service_monitor(call->service)).n_context,
                            .slots = json_array()};
    service_visit_slots(call->service, add_slot, &survey);
    call_reply(call, HTTP_OK, survey.slots);
    if (survey.n_free == 0 && query_is_on(call->query.fail_on_no_slot))
        call_refuse(call, HTTP_UNAVAILABLE, "no slot is available");
}
