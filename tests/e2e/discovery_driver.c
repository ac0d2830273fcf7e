/* discovery_driver MASTER_KEY: prints the workers that are found, on one line, when the search has
 * settled and then for each line of input. For an empty list it prints the reason. */
#include <stdio.h>
#include <stdlib.h>

#include "master/cluster/discovery/discovery.h"

enum { TIMEOUT_S = 20 };

static void print_workers(struct discovery *discovery) {
    struct buffer endpoints = {0};
    discovery_list(discovery, &endpoints);
    for (size_t i = 0; i < BUFFER_COUNT(&endpoints, struct endpoint); i++)
        printf("%s ", endpoint_name(&BUFFER_ITEMS(&endpoints, struct endpoint)[i]).text);
    struct error reason = {""};
    if (endpoints.size == 0)
        discovery_explain(discovery, &reason);
    puts(reason.message);
    fflush(stdout);
    buffer_free(&endpoints);
}

int main(int argc, char **argv) {
    struct keys keys;
    struct error warning, err = {"usage: discovery_driver MASTER_KEY"};
    struct discovery *discovery = NULL;
    if (argc == 2 && keys_load(argv[1], KEY_MASTER, &keys, &warning, &err))
        discovery = discovery_new(&keys, &err);
    const bool ok = discovery && (discovery_wait_settled(discovery, TIMEOUT_S) ||
                                  fail(&err, "the search did not settle"));
    if (ok) {
        do
            print_workers(discovery);
        while (getchar() != EOF);
    } else {
        fprintf(stderr, "%s\n", err.message);
    }
    discovery_free(discovery);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
