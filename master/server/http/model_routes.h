/* The routes that list the models, show their state, and load and unload them. */
#pragma once

#include "master/server/call.h"

call_handler handle_models, handle_model, handle_load, handle_unload, handle_health, handle_props,
    handle_cluster;
