/* Reads, encodes and writes a plan's tensors, in pieces and on all threads. */
#pragma once

#include "engine/gguf/writer.h"
#include "engine/quantise/plan.h"

/* The writer has started. Each tensor goes to the job's `report`, with its error. */
MUST_CHECK bool quantise_stream(const struct quantise_job *job, const struct quantise_plan *plan,
                                struct gguf_writer *writer, const struct observer *observer,
                                struct error *err);
