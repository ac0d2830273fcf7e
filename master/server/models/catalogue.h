/* The models that a server offers. Any thread may use it.
 *
 * A server that was given one model has a catalogue of one. That model is pinned: it loads at the
 * start, is never unloaded, and ends the server if it cannot load. residency.h says when others
 * come and go. */
#pragma once

#include "master/server/models/summary.h"
#include "master/server/service/service.h"

struct model_source {
    const char *name, *path;
    const char *aliases; /* optional: other names, between commas */
    const void *options; /* the host's own, which outlive the catalogue */
    size_t n_parallel;
    double stop_timeout_s;
    bool loads_at_start, has_siblings;
};

/* A model on its way to being loaded. */
struct model_load {
    struct service *service;
    struct saving_settings saving;
    struct siblings siblings;
    double server_started_at; /* by clock_seconds */

    /* The host sets these. */
    struct cluster *cluster;
    struct scheduler *scheduler;
    const struct cluster *draft_cluster; /* optional */
};

/* How models are found, opened and loaded. That depends on flags, so it is the command's. */
struct model_host {
    /* Calls catalogue_offer for each model that there is now. */
    void (*list)(void *context, struct catalogue *catalogue);
    void *context;
    /* Reads all but the weights. It copies the name and the path. */
    struct served *(*open)(const struct model_source *source, struct error *err);
    bool (*load)(struct served *served, struct model_load *load, struct error *err);
    void (*unload)(struct served *served); /* after any load, even one that failed */
    void (*close)(struct served *served);
};

struct catalogue_settings {
    struct model_host host;
    struct saving_settings saving; /* all models share its store */
    bool is_pinned;
    size_t max_loaded;         /* 0: no limit */
    size_t max_queued;         /* for each model */
    bool autoloads;            /* unless a request says otherwise */
    struct observer user, log; /* for problems, and for what comes and goes */
};

struct catalogue *catalogue_new(const struct catalogue_settings *settings, struct error *err);
/* It has ended or never started, and no call is under way. */
void catalogue_free(struct catalogue *catalogue);

/* For the host's `list`. It copies the texts. The first model of a name counts. */
void catalogue_offer(struct catalogue *catalogue, const struct model_source *source);
/* Looks for files that have come, gone or changed. Returns how many models there are. */
size_t catalogue_refresh(struct catalogue *catalogue);

/* As call_next_model, but without a refresh. */
bool catalogue_next(struct catalogue *catalogue, size_t *cursor, struct model_summary *summary);

bool catalogue_is_pinned(const struct catalogue *catalogue);
/* Of the server as a whole: loading until it takes requests, then ready, and at last stopping. */
enum phase catalogue_phase(struct catalogue *catalogue);

/* Sets the call's `entry`, `model_name` and `service`, or refuses it. `name` may be NULL, and where
 * there is only one model, any will do. */
MUST_CHECK bool catalogue_choose(struct call *call, const char *name);
void catalogue_describe(const struct call *call, struct model_summary *summary); /* that model */
