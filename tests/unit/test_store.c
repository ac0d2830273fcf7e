/* The store of saved state: its bounds, its order, and its folder. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/spare_memory.h"
#include "engine/exec/cpu.h"
#include "master/saved/record_file.h"
#include "master/saved/store.h"
#include "proto/hashes.h"
#include "tests/unit/unit.h"

enum { N_NAMES = 8 };
static const size_t size = 100;

static char folder[32];
static size_t n_notices;

/* The linker puts this in the place of platform_available_bytes. */
static atomic_size_t machine_free_bytes;
uint64_t __wrap_platform_available_bytes(void);  /* NOLINT: the linker's name */
uint64_t __wrap_platform_available_bytes(void) { /* NOLINT */
    return machine_free_bytes;
}

struct path {
    char text[160];
};

static struct path path_of(uint8_t number) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/" STORE_SUBFOLDER "/%s", folder,
             hash_text(&(struct hash){{number}}).text);
    return path;
}

static int make_folder(void **state) {
    (void)state;
    n_notices = 0;
    snprintf(folder, sizeof folder, "/tmp/shoal-store-XXXXXX");
    return !mkdtemp(folder);
}

/* It fails if the store has left anything else there. */
static int remove_folder(void **state) {
    (void)state;
    for (uint8_t i = 0; i < (uint8_t)N_NAMES; i++)
        unlink(path_of(i).text);
    struct path path = path_of(0);
    *strrchr(path.text, '/') = '\0';
    return rmdir(path.text) || rmdir(folder);
}

static void count_notice(void *context, const char *text) {
    (void)context, (void)text;
    n_notices++;
}

static struct store *open_store(size_t n_in_memory, size_t n_in_folder) {
    const struct store_settings settings = {.memory_bytes = n_in_memory * size,
                                            .folder_bytes = n_in_folder * size,
                                            .folder = n_in_folder ? folder : NULL,
                                            .user.notice = count_notice};
    struct error err;
    struct store *store = store_new(&settings, &err);
    assert_ok(store, err);
    return store;
}

static void put(struct store *store, uint8_t number) {
    struct record *record = record_allocate(size);
    assert_ok(record, (struct error){"out of memory"});
    memset(record->bytes, number, size);
    store_put(store, &(struct hash){{number}}, record);
    record_release(record);
}

/* The numbers of those that it gives back, and gives right. */
static void assert_holds(struct store *store, const char *numbers) {
    char found[N_NAMES + 1] = "";
    for (uint8_t i = 0; i < (uint8_t)N_NAMES; i++) {
        struct record *record = store_get(store, &(struct hash){{i}});
        assert_int_equal(store_has(store, &(struct hash){{i}}, &(double){0}), record != NULL);
        if (record) {
            assert_true(record->size == size && record->bytes[0] == (char)i &&
                        record->bytes[size - 1] == (char)i);
            found[strlen(found)] = (char)('0' + i);
        }
        record_release(record);
    }
    assert_string_equal(found, numbers);
}

static void the_stalest_go_first(void **state) {
    (void)state;
    struct store *store = open_store(3, 0);
    for (uint8_t i = 0; i < 4; i++)
        put(store, i);
    assert_holds(store, "123");
    store_freshen(store, &(struct hash){{1}});
    put(store, 4);
    assert_holds(store, "134");
    store_demote(store, &(struct hash){{4}});
    put(store, 5);
    store_erase(store, &(struct hash){{1}});
    assert_holds(store, "35");
    assert_int_equal(store_use(store).memory_bytes, 2 * size);
    store_free(store);
}

static uint64_t free_for_a_model(void) {
    struct error err;
    struct backend *cpu = cpu_backend_new(&(struct cpu_settings){.n_threads = 1}, &err);
    assert_ok(cpu, err);
    const uint64_t bytes = cpu->info.free_bytes;
    backend_free(cpu);
    return bytes;
}

/* Nobody uses the store while a router loads its only model. */
static void a_share_of_free_memory_gives_way_to_a_model(void **state) {
    (void)state;
    struct error err;
    machine_free_bytes = 100 * size;
    struct store *store =
        store_new(&(struct store_settings){.memory_bytes = STORE_SHARE_OF_FREE}, &err);
    assert_ok(store, err);
    for (uint8_t i = 0; i < 3; i++)
        put(store, i);
    machine_free_bytes = 97 * size;
    assert_int_equal(free_for_a_model(), 100 * size);
    machine_free_bytes = 3 * size;
    spare_memory_reclaim();
    assert_holds(store, "2");
    store_free(store);
    assert_int_equal(free_for_a_model(), 3 * size);
}

static void a_subfolder_that_others_could_list_is_closed(void **state) {
    (void)state;
    struct path path = path_of(0);
    *strrchr(path.text, '/') = '\0';
    assert_true(mkdir(path.text, 0) == 0 && chmod(path.text, 0777) == 0);
    store_free(open_store(0, 1));
    struct stat status;
    assert_true(stat(path.text, &status) == 0 && (status.st_mode & 0777) == 0700);
    assert_int_equal(n_notices, 0);
}

static void a_folder_keeps_records_and_their_order(void **state) {
    (void)state;
    struct store *store = open_store(0, 4);
    for (uint8_t i = 0; i < 5; i++)
        put(store, i);
    store_free(store);
    struct stat status;
    assert_true(stat(path_of(1).text, &status) == 0 && (status.st_mode & 0777) == 0600);

    store = open_store(1, 4);
    assert_holds(store, "1234");
    store_freshen(store, &(struct hash){{1}});
    store_erase(store, &(struct hash){{4}});
    store_free(store);
    store = open_store(1, 2);
    assert_holds(store, "13");
    assert_int_equal(store_use(store).folder_bytes, 2 * size);
    store_free(store);
    assert_int_equal(access(path_of(2).text, F_OK), -1);
    assert_int_equal(n_notices, 0);
}

static void flip_byte(const char *path, size_t offset) {
    FILE *file = fopen(path, "r+b");
    assert_true(file && fseek(file, (long)offset, SEEK_SET) == 0);
    const int byte = fgetc(file);
    assert_true(fseek(file, (long)offset, SEEK_SET) == 0 && fputc(byte ^ 0x80, file) != EOF);
    fclose(file);
}

static void any_wrong_byte_is_noticed(void **state) {
    (void)state;
    struct store *store = open_store(0, 1);
    put(store, 0);
    store_free(store);
    for (size_t offset = 0; offset < RECORD_HEADER_BYTES + size; offset++)
        for (int is_mended = 0; is_mended < 2; is_mended++) {
            struct error err;
            flip_byte(path_of(0).text, offset);
            FILE *file = record_file_open(path_of(0).text, &err);
            assert_ok(file, err);
            struct record *record =
                record_file_read(file, RECORD_OF_STATE, &(struct hash){0}, &err);
            assert_int_equal(record != NULL, is_mended);
            record_release(record);
            fclose(file);
        }
}

static void damaged_and_foreign_files_are_missed_with_one_notice(void **state) {
    (void)state;
    struct store *store = open_store(0, N_NAMES);
    for (uint8_t i = 0; i < 6; i++)
        put(store, i);
    store_free(store);
    flip_byte(path_of(0).text, RECORD_HEADER_BYTES + 5);
    assert_int_equal(truncate(path_of(1).text, RECORD_HEADER_BYTES + 5), 0);
    assert_int_equal(truncate(path_of(2).text, 0), 0);
    assert_int_equal(rename(path_of(3).text, path_of(6).text), 0);
    assert_int_equal(mkfifo(path_of(7).text, 0600), 0);
    store = open_store(0, N_NAMES);
    assert_int_equal(unlink(path_of(4).text), 0);
    assert_holds(store, "5");
    assert_int_equal(n_notices, 1);
    put(store, 0);
    store_free(store);
    store = open_store(0, N_NAMES);
    assert_holds(store, "05");
    store_free(store);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_stalest_go_first),
        cmocka_unit_test(a_share_of_free_memory_gives_way_to_a_model),
        cmocka_unit_test_setup_teardown(a_subfolder_that_others_could_list_is_closed, make_folder,
                                        remove_folder),
        cmocka_unit_test_setup_teardown(a_folder_keeps_records_and_their_order, make_folder,
                                        remove_folder),
        cmocka_unit_test_setup_teardown(any_wrong_byte_is_noticed, make_folder, remove_folder),
        cmocka_unit_test_setup_teardown(damaged_and_foreign_files_are_missed_with_one_notice,
                                        make_folder, remove_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
