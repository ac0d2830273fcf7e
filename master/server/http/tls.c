#include "master/server/http/tls.h"

#include <sodium.h>
#include <string.h>

bool tls_check(const struct tls *tls, struct error *err) {
    const char *key = buffer_text(&tls->key), *certificate = buffer_text(&tls->certificate);
    const bool has_key = strstr(key, "PRIVATE KEY-----"),
               has_certificate = strstr(certificate, "BEGIN CERTIFICATE-----");
    if (!has_key && strstr(certificate, "PRIVATE KEY-----") &&
        strstr(key, "BEGIN CERTIFICATE-----"))
        return fail(
            err, "%s holds the certificate and %s the key; swap --ssl-key-file and --ssl-cert-file",
            tls->key_path, tls->certificate_path);
    if (!has_key || strstr(key, "BEGIN OPENSSH PRIVATE KEY"))
        return fail(err, "--ssl-key-file: %s holds no private key in PEM form", tls->key_path);
    if (strstr(key, "BEGIN ENCRYPTED PRIVATE KEY") || strstr(key, "Proc-Type: 4,ENCRYPTED"))
        return fail(err,
                    "--ssl-key-file: the key in %s is encrypted; `openssl pkey -in %s -out "
                    "plain.pem` writes it without its passphrase",
                    tls->key_path, tls->key_path);
    return has_certificate ||
           fail(err, "--ssl-cert-file: %s holds no certificate in PEM form", tls->certificate_path);
}

bool tls_explain(const struct tls *tls, const char *complaint, struct error *err) {
    const char *colon = strrchr(complaint, ':'), *cause = colon ? colon + 1 : complaint;
    cause += strspn(cause, " ");
    if (strstr(cause, "do not match"))
        return fail(err, "the key in %s does not belong to the first certificate in %s",
                    tls->key_path, tls->certificate_path);
    return fail(err, "cannot use the key in %s with the certificate in %s: %.*s", tls->key_path,
                tls->certificate_path, (int)strcspn(cause, "\n"), cause);
}

void tls_clear(struct tls *tls) {
    if (tls->key.data)
        sodium_memzero(tls->key.data, tls->key.size);
    buffer_free(&tls->key);
    buffer_free(&tls->certificate);
}
