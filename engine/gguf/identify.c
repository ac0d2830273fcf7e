#include "engine/gguf/identify.h"

#include <ctype.h>
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "kernels/numbers.h"

struct signature {
    size_t offset;
    const char *bytes;
    size_t size;
    const char *verdict;
};
#define SIGNATURE(offset, literal, verdict) \
    { offset, literal, sizeof(literal) - 1, verdict }

static const char web_page[] = "this is an HTML page, not a model: the download saved a web page "
                               "or an error. Use the file's direct link, or `shoal pull`";
static const char old_ggml[] = "this is in the old GGML format, which came before GGUF; "
                               "download a GGUF version of the model";
static const char archive[] = "this is a compressed archive, not a GGUF file; unpack it first";

/* These are matched after any byte-order mark and blank lines. */
static const struct signature failed_downloads[] = {
    SIGNATURE(0, "version https://git-lfs",
              "this is a Git LFS pointer, not the model itself; run `git lfs pull` in its "
              "repository, or use `shoal pull`"),
    SIGNATURE(0, "<!", web_page),
    SIGNATURE(0, "<html", web_page),
    SIGNATURE(0, "<HTML", web_page),
    SIGNATURE(0, "<head", web_page),
    SIGNATURE(0, "<?xml", web_page),
};

static const struct signature other_formats[] = {
    SIGNATURE(5, "\0\0\0{",
              "this is a safetensors file, not GGUF; convert its folder with "
              "`shoal convert FOLDER --outfile model.gguf`"),
    SIGNATURE(0, "lmgg", old_ggml),
    SIGNATURE(0, "fmgg", old_ggml),
    SIGNATURE(0, "tjgg", old_ggml),
    SIGNATURE(0, "PK\3\4",
              "this is a zip archive or a PyTorch checkpoint, not a GGUF file; unpack it, or "
              "download a GGUF or safetensors version of the model"),
    SIGNATURE(0, "\x1F\x8B", archive),
    SIGNATURE(0, "\x28\xB5\x2F\xFD", archive),
    SIGNATURE(1, "7zXZ", archive),
    SIGNATURE(0, "\0\0\0\0\0\0\0\0",
              "the file starts with zeros, as an unfinished download does; download it again"),
    SIGNATURE(0, "{",
              "this is JSON, not a GGUF file: perhaps a server's error message, or a model's "
              "settings. Name the .gguf file, or download it again"),
};

static bool matches_none(struct mapping file, const struct signature *signatures, size_t count,
                         struct error *err) {
    for (const struct signature *known = signatures; known < signatures + count; known++)
        if (file.size >= known->offset + known->size &&
            memcmp(file.data + known->offset, known->bytes, known->size) == 0)
            return fail(err, "%s", known->verdict);
    return true;
}

static struct mapping without_leading_blanks(struct mapping file) {
    size_t start = file.size >= 3 && memcmp(file.data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    while (start < file.size && isspace(file.data[start]))
        start++;
    return (struct mapping){.data = file.data + start, .size = file.size - start};
}

bool identify_as_downloaded(struct mapping file, struct error *err) {
    if (file.size == 0)
        return fail(err, "the file is empty; download it again");
    return matches_none(without_leading_blanks(file), failed_downloads, COUNT_OF(failed_downloads),
                        err);
}

bool identify_as_gguf(struct mapping file, struct error *err) {
    if (file.size && memcmp(file.data, "GGUF", min_size(file.size, 4)) == 0)
        return true;
    return matches_none(file, other_formats, COUNT_OF(other_formats), err) &&
           identify_as_downloaded(file, err) &&
           fail(err, "this is not a GGUF file, since it does not start with \"GGUF\"; "
                     "name a .gguf model, or get one with `shoal pull`");
}

/* Keeps the first name in alphabetical order that has the extension. */
static void keep_first(char *first, size_t size, const char *name, const char *extension) {
    const char *dot = strrchr(name, '.');
    if (dot && strcmp(dot, extension) == 0 && (!*first || strcmp(name, first) < 0))
        snprintf(first, size, "%s", name);
}

bool identify_as_file(const char *path, struct error *err) {
    DIR *folder = opendir(path);
    if (!folder)
        return true;
    char gguf[256] = "", safetensors[256] = "";
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        keep_first(gguf, sizeof gguf, entry->d_name, ".gguf");
        keep_first(safetensors, sizeof safetensors, entry->d_name, ".safetensors");
    }
    closedir(folder);
    if (*gguf)
        return fail(err, "this is a folder; name a model in it, such as %s", gguf);
    if (*safetensors)
        return fail(err, "this is a folder of safetensors, not a GGUF file; convert it with "
                         "`shoal convert FOLDER --outfile model.gguf`");
    return fail(err, "this is a folder, and it holds no model; name a .gguf file");
}

bool identify_as_replaceable(const char *path, struct error *err) {
    struct mapping file;
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
        return true;
    const bool is_gguf = mapping_open(&file, path, err) && identify_as_gguf(file, err);
    mapping_close(&file);
    return is_gguf || fail(err,
                           "%s exists and is not a GGUF file, so it will not be overwritten; "
                           "choose another name",
                           path);
}
