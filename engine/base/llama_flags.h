/* What the parser knows of llama.cpp's command lines: the flags that a command here may lack, and
 * the variables that stand for flags. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* How much of llama.cpp's variables concerns a command. Each includes the ones before it. */
enum llama_scope {
    LLAMA_NONE,
    LLAMA_MODEL,   /* it loads a model */
    LLAMA_ANSWERS, /* and generates text */
    LLAMA_SERVER,  /* over HTTP */
};

enum { LLAMA_NAME_BYTES = 96 };

struct llama_gap {
    const char *names; /* with spaces between them, and * for any text */
    const char *advice;
    /* From this scope up, to pass over its variable would give other answers or an open server. */
    enum llama_scope matters_from;
    bool heeds_off; /* "0" and "off" are settings too, and do not just leave the flag out */
};

/* Ask only of a flag that the command lacks. NULL if llama.cpp lacks it too. */
const struct llama_gap *llama_gap_find(const char *flag, size_t size);

enum llama_truth { LLAMA_OTHER, LLAMA_ON, LLAMA_OFF, LLAMA_AUTO };

/* LLAMA_ARG_NO_X, whatever its value, reads as LLAMA_ARG_X=off. */
struct llama_variable {
    char name[LLAMA_NAME_BYTES];
    char flag[LLAMA_NAME_BYTES], negation[LLAMA_NAME_BYTES]; /* "--x" and "--no-x" */
    const char *rival; /* optional: another flag that wins over it */
    const char *value; /* NULL for the NO_ form */
    enum llama_truth truth;
    bool has_no_form; /* that is set too, and wins if this is a switch */
};

/* Reads "NAME=value". False if that stands for no flag. */
bool llama_variable_read(const char *entry, struct llama_variable *variable);

/* The variable that llama.cpp documents for a flag, or NULL. */
const char *llama_variable_name(const char *flag, size_t size);
