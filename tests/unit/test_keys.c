#include "tests/unit/unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/numbers.h"
#include "proto/keys.h"

/* Alice's keys and Bob's public key from RFC 7748, section 6.1. */
#define SECRET "77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a"
#define PUBLIC_START "\x85\x20\xf0\x09\x89\x30\xa7\x54"
#define PEER "de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f"
#define MASTER_FILE "shoal master key 1\nsecret " SECRET "\npeer " PEER "\n"

struct fixture {
    char folder[32], master[64], worker[64];
    struct keys keys;
    struct error warning, err;
};

static int make_folder(void **state) {
    struct fixture *f = *state = calloc(1, sizeof *f);
    assert_non_null(f);
    snprintf(f->folder, sizeof f->folder, "/tmp/shoal-keys-XXXXXX");
    assert_non_null(mkdtemp(f->folder));
    snprintf(f->master, sizeof f->master, "%s/master.key", f->folder);
    snprintf(f->worker, sizeof f->worker, "%s/worker.key", f->folder);
    return 0;
}

static int remove_folder(void **state) {
    struct fixture *f = *state;
    unlink(f->master);
    unlink(f->worker);
    int status = rmdir(f->folder);
    free(f);
    return status;
}

static void write_key_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    fclose(file);
}

static bool load_master(struct fixture *f, const char *path) {
    return keys_load(path, KEY_MASTER, &f->keys, &f->warning, &f->err);
}

static void each_file_knows_only_the_public_key_of_the_other(void **state) {
    struct fixture *f = *state;
    struct keys worker;
    assert_ok(keys_generate(f->folder, &f->err), f->err);
    assert_ok(load_master(f, f->master), f->err);
    assert_ok(keys_load(f->worker, KEY_WORKER, &worker, &f->warning, &f->err), f->err);
    assert_memory_equal(f->keys.peer, worker.public, KEY_BYTES);
    assert_memory_equal(worker.peer, f->keys.public, KEY_BYTES);
    assert_memory_not_equal(worker.secret, f->keys.secret, KEY_BYTES);
    assert_string_equal(f->warning.message, "");
}

static void half_a_pair_is_never_left_behind(void **state) {
    struct fixture *f = *state;
    write_key_file(f->worker, "mine", 4);
    assert_refused(keys_generate(f->folder, &f->err), f->err, "worker.key exists");
    struct stat status;
    assert_int_equal(stat(f->master, &status), -1);
    assert_int_equal(stat(f->worker, &status), 0);
    assert_int_equal(status.st_size, 4);
}

static void assert_reads_as_alice(struct fixture *f, const void *bytes, size_t size) {
    write_key_file(f->master, bytes, size);
    keys_wipe(&f->keys);
    assert_ok(load_master(f, f->master), f->err);
    assert_memory_equal(f->keys.public, PUBLIC_START, strlen(PUBLIC_START));
    assert_memory_equal(f->keys.peer, "\xde\x9e\xdb\x7d", 4);
}

static void a_file_is_read_however_an_editor_saved_it(void **state) {
    static const char notepad[] =
        "\xef\xbb\xbfshoal master key 1\r\nsecret " SECRET "\r\npeer " PEER;
    static const uint16_t utf16[] = u"\uFEFF" MASTER_FILE;
    assert_reads_as_alice(*state, MASTER_FILE, strlen(MASTER_FILE));
    assert_reads_as_alice(*state, notepad, strlen(notepad));
    assert_reads_as_alice(*state, utf16, sizeof utf16 - sizeof *utf16);
}

static void a_wrong_file_is_told_from_a_damaged_one(void **state) {
    struct fixture *f = *state;
    static const char *const cases[][2] = {
        {"", "not a Shoal key file"},
        {"ssh-ed25519 AAAA", "not a Shoal key file"},
        {"shoal worker key 1\nsecret " SECRET "\npeer " PEER, "this is the worker's key"},
        {"shoal master key 2\n", "has format 2"},
        {"shoal master key 1\nsecret " SECRET "\npeer de9e", "damaged"},
        {"shoal master key 1\nsecret " SECRET "0\npeer " PEER, "damaged"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_key_file(f->master, cases[i][0], strlen(cases[i][0]));
        assert_refused(load_master(f, f->master), f->err, cases[i][1]);
        assert_non_null(strstr(f->err.message, f->master));
        assert_memory_equal(&f->keys, &(struct keys){0}, sizeof f->keys);
    }
    assert_refused(load_master(f, f->folder), f->err, "this is a folder");
    assert_refused(load_master(f, f->worker), f->err, "No such file");
}

static void a_file_that_others_can_read_draws_a_warning(void **state) {
    struct fixture *f = *state;
    assert_ok(keys_generate(f->folder, &f->err), f->err);
    assert_int_equal(chmod(f->master, 0640), 0);
    assert_ok(load_master(f, f->master), f->err);
    assert_non_null(strstr(f->warning.message, "chmod 600"));
}

#define KEYS_TEST(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

int main(void) {
    const struct CMUnitTest tests[] = {
        KEYS_TEST(each_file_knows_only_the_public_key_of_the_other),
        KEYS_TEST(half_a_pair_is_never_left_behind),
        KEYS_TEST(a_file_is_read_however_an_editor_saved_it),
        KEYS_TEST(a_wrong_file_is_told_from_a_damaged_one),
        KEYS_TEST(a_file_that_others_can_read_draws_a_warning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
