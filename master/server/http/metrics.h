/* /metrics, in Prometheus's text format. */
#pragma once

#include "master/server/call.h"

call_handler handle_metrics;
