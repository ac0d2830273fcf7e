/* llama-server's /slots: the places for answers, what runs in each, and the actions on one. */
#pragma once

#include "master/server/call.h"

call_handler handle_slots, handle_slot_action;
