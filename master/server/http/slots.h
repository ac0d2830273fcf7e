/* llama-server's /slots: the places for answers, and what runs in each. */
#pragma once

#include "master/server/call.h"

call_handler handle_slots, handle_slot_action;
