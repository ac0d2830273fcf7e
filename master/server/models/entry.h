/* The inside of a catalogue, which catalogue.c and residency.c share. */
#pragma once

#include "engine/base/doorbell.h"
#include "engine/base/thread.h"
#include "master/server/models/catalogue.h"

enum residence {
    RESIDENCE_NONE,
    RESIDENCE_COMING, /* it waits for its turn, or loads */
    RESIDENCE_LOADED,
    RESIDENCE_LEAVING,
};

/* It lasts as long as its catalogue, even if its file goes. */
struct catalogue_entry {
    struct catalogue *catalogue;
    struct model_source source; /* it owns the name and the aliases; the path is the summary's */
    struct service *service;

    /* Under the catalogue's lock. */
    struct catalogue_entry *next;
    struct model_summary summary;
    uint64_t stamp; /* of the file that the summary is of */
    size_t seen_in; /* the latest scan that found it */
    bool is_model;  /* and no other kind of file, nor a damaged one */

    enum residence residence;
    struct thread thread;
    struct served *served; /* from its load until its last user has gone */
    uint64_t loaded_stamp, draft_bytes;
    size_t n_users, n_waiting;
    size_t n_owed;     /* those of the waiting that waited for this very load */
    size_t n_attempts; /* loads that have ended, well or with `failure` */
    struct error failure;
    bool is_wanted;     /* it loads even if nobody waits for it */
    bool is_draining;   /* another needs its room, so it takes no new users */
    bool has_just_left; /* the model that is loading may still count its memory as taken */

    pthread_mutex_t header_lock; /* for these */
    struct served *header; /* opened for the calls that need no weights, while there are any */
    size_t n_header_users;
};

struct catalogue {
    struct catalogue_settings settings;
    pthread_mutex_t scan_lock;     /* taken before `lock` */
    pthread_mutex_t planning_lock; /* likewise; its holder alone takes memory for a new plan */
    struct doorbell *ended;
    double started_at;

    pthread_mutex_t lock; /* for these; taken before a service's */
    pthread_cond_t changed;
    struct catalogue_entry *first;
    size_t n_scans; /* that are complete */
    bool has_started, is_stopping;
};
