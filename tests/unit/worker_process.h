/* A real rpc-server on a free loopback port. $RPC_SERVER names the program. */
#pragma once

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/unit.h"

struct worker_process {
    pid_t pid;
    FILE *log;
    char address[64];
};

static inline struct worker_process worker_process_start(void) {
    enum { LIFE_S = 120 }; /* it ends by itself if a failed test leaves it behind */
    const char *program = getenv("RPC_SERVER");
    int ends[2] = {-1, -1};
    assert_true(program && pipe(ends) == 0);
    struct worker_process worker = {.pid = fork()};
    if (program && worker.pid == 0) {
        dup2(ends[1], STDOUT_FILENO);
        dup2(ends[1], STDERR_FILENO);
        alarm(LIFE_S);
        execl(program, program, "-p", "0", "-t", "1", "--no-cache", (char *)NULL);
        _exit(1);
    }
    close(ends[1]);
    worker.log = fdopen(ends[0], "r");
    for (char line[512]; !*worker.address && fgets(line, sizeof line, worker.log);)
        sscanf(line, "listening on %63s", worker.address);
    assert_true(*worker.address);
    return worker;
}

static inline void worker_process_stop(struct worker_process *worker) {
    kill(worker->pid, SIGTERM);
    waitpid(worker->pid, NULL, 0);
    fclose(worker->log);
}
