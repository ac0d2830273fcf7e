#include "proto/keys.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/folders.h"

/* A file is three lines: "shoal ROLE key VERSION", "secret HEX" and "peer HEX". */
#define FORMAT_VERSION "1"
enum { WORD_SHOAL, WORD_ROLE, WORD_KEY, WORD_VERSION, WORD_SECRET = 5, WORD_PEER = 7, N_WORDS };
enum { MAX_FILE_BYTES = 1024, HEX_BYTES = 2 * KEY_BYTES + 1 };

static const struct {
    const char *name, *program;
} roles[] = {
    [KEY_MASTER] = {"master", "shoal"},
    [KEY_WORKER] = {"worker", "rpc-server"},
};

static bool start_sodium(struct error *err) {
    return sodium_init() >= 0 || fail(err, "cannot start libsodium");
}

void keys_wipe(struct keys *keys) {
    sodium_memzero(keys, sizeof *keys);
}

static bool write_keys(int file, enum key_role role, const struct keys *keys) {
    char secret[HEX_BYTES], peer[HEX_BYTES], text[MAX_FILE_BYTES];
    sodium_bin2hex(secret, sizeof secret, keys->secret, KEY_BYTES);
    sodium_bin2hex(peer, sizeof peer, keys->peer, KEY_BYTES);
    int length =
        snprintf(text, sizeof text, "shoal %s key " FORMAT_VERSION "\nsecret %s\npeer %s\n",
                 roles[role].name, secret, peer);
    errno = ENOSPC; /* what a short write means */
    bool ok = write(file, text, (size_t)length) == length && fsync(file) == 0;
    sodium_memzero(secret, sizeof secret);
    sodium_memzero(text, sizeof text);
    return ok;
}

static bool save(const char *path, enum key_role role, const struct keys *keys, struct error *err) {
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 && errno == EEXIST)
        return fail(err, "%s exists, and keys are never overwritten; choose another folder", path);
    bool ok = (file >= 0 && write_keys(file, role, keys)) ||
              fail(err, "cannot write %s: %s", path, strerror(errno));
    if (file >= 0) {
        close(file);
        if (!ok)
            unlink(path);
    }
    return ok;
}

static bool save_pair(const char *folder, const struct keys *master, const struct keys *worker,
                      struct error *err) {
    char master_path[PATH_MAX], worker_path[PATH_MAX];
    snprintf(worker_path, sizeof worker_path, "%s/worker.key", folder);
    if (snprintf(master_path, sizeof master_path, "%s/master.key", folder) >= PATH_MAX)
        return fail(err, "the folder's name is too long");
    if (!folders_make(folder, 0700, err) || !save(master_path, KEY_MASTER, master, err))
        return false;
    if (save(worker_path, KEY_WORKER, worker, err))
        return true;
    unlink(master_path);
    return false;
}

bool keys_generate(const char *folder, struct error *err) {
    if (!*folder)
        return fail(err, "the folder's name is empty");
    if (!start_sodium(err))
        return false;
    struct keys master, worker;
    crypto_box_keypair(worker.peer, master.secret);
    crypto_box_keypair(master.peer, worker.secret);
    bool ok = save_pair(folder, &master, &worker, err);
    keys_wipe(&master);
    keys_wipe(&worker);
    return ok;
}

/* Keeps only ASCII, which undoes a byte-order mark and UTF-16 alike. Not through stdio, whose
 * buffer could not be wiped. */
static bool read_ascii(int file, char text[MAX_FILE_BYTES], struct error *err) {
    size_t length = 0;
    for (size_t n_read = 0; n_read < MAX_FILE_BYTES - 1; n_read++) {
        ssize_t count = read(file, &text[length], 1);
        if (count < 0)
            return fail(err, "%s",
                        errno == EISDIR ? "this is a folder; name the key file in it"
                                        : strerror(errno));
        if (count == 0)
            break;
        length += text[length] != '\0' && (unsigned char)text[length] < 0x80;
    }
    text[length] = '\0';
    return true;
}

static bool parse_hex(const char *word, uint8_t key[KEY_BYTES]) {
    return strlen(word) == HEX_BYTES - 1 &&
           sodium_hex2bin(key, KEY_BYTES, word, HEX_BYTES - 1, NULL, NULL, NULL) == 0;
}

static bool parse(char *text, enum key_role role, struct keys *keys, struct error *err) {
    const char *words[N_WORDS];
    char *rest = NULL;
    for (size_t i = 0; i < N_WORDS; i++) {
        const char *word = strtok_r(i == 0 ? text : NULL, " \t\r\n", &rest);
        words[i] = word ? word : "";
    }
    enum key_role other = role == KEY_MASTER ? KEY_WORKER : KEY_MASTER;
    if (strcmp(words[WORD_SHOAL], "shoal") != 0 || strcmp(words[WORD_KEY], "key") != 0)
        return fail(err, "this is not a Shoal key file; `shoal keygen DIR` makes a pair");
    if (strcmp(words[WORD_ROLE], roles[other].name) == 0)
        return fail(err, "this is the %s's key, but %s needs %s.key, the other file of the pair",
                    roles[other].name, roles[role].program, roles[role].name);
    if (*words[WORD_VERSION] && strcmp(words[WORD_VERSION], FORMAT_VERSION) != 0)
        return fail(err,
                    "this key file has format %.8s, but Shoal " SHOAL_VERSION
                    " reads format " FORMAT_VERSION "; update Shoal, or make a new pair",
                    words[WORD_VERSION]);
    if (strcmp(words[WORD_ROLE], roles[role].name) != 0 ||
        !parse_hex(words[WORD_SECRET], keys->secret) || !parse_hex(words[WORD_PEER], keys->peer) ||
        crypto_scalarmult_base(keys->public, keys->secret) != 0)
        return fail(err, "the key file is damaged or cut short; copy it again");
    return true;
}

/* The group bits of someone else's file are how we were let in, as by systemd's credentials. */
static bool is_readable_by_others(int file) {
    struct stat status;
    return fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
           status.st_mode & (S_IROTH | (status.st_uid == geteuid() ? S_IRGRP : 0));
}

bool keys_load(const char *path, enum key_role role, struct keys *keys, struct error *warning,
               struct error *err) {
    warning->message[0] = '\0';
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return fail(err, "cannot open the key file %s: %s", path, strerror(errno));
    char text[MAX_FILE_BYTES];
    bool ok = start_sodium(err) && read_ascii(file, text, err) && parse(text, role, keys, err);
    if (ok && is_readable_by_others(file))
        error_set(warning, "warning: other users can read %s; run chmod 600 on it", path);
    sodium_memzero(text, sizeof text);
    close(file);
    if (ok)
        return true;
    keys_wipe(keys);
    return fail_within(err, "%s", path);
}
