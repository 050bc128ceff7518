/* Public-key encryption of a short message, by OpenSSL: X25519 with a new key for each message,
 * HKDF-SHA256 and AES-256-GCM. What is sent is that key's public half, the tag, and the text. */
#include "worker/python/native/native.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>

#include "common/base/random.h"
#include "common/token/providers.h"

enum { KEY_BYTES = 32, NONCE_BYTES = 12, TAG_BYTES = 16, HEADER_BYTES = KEY_BYTES + TAG_BYTES };
enum { MAX_MESSAGE_BYTES = 1024 };

/* The public keys of a message's two ends. They are bound into the cipher's key. */
struct public_keys {
    uint8_t sender[KEY_BYTES], recipient[KEY_BYTES];
};

/* Loads an X25519 private key and writes its public key. Returns NULL on failure. */
static EVP_PKEY *load_key(const uint8_t *private_key, uint8_t public_key[static KEY_BYTES])
{
    EVP_PKEY *key =
        EVP_PKEY_new_raw_private_key_ex(own_providers(), "X25519", NULL, private_key, KEY_BYTES);
    if (key && EVP_PKEY_get_raw_public_key(key, public_key, &(size_t){KEY_BYTES}) == 1)
        return key;
    EVP_PKEY_free(key);
    return NULL;
}

/* Writes the secret that `own` shares with the owner of the public key `peer`. */
static bool agree_on_secret(EVP_PKEY *own, const uint8_t *peer, uint8_t out[static KEY_BYTES])
{
    EVP_PKEY *other =
        EVP_PKEY_new_raw_public_key_ex(own_providers(), "X25519", NULL, peer, KEY_BYTES);
    EVP_PKEY_CTX *exchange = EVP_PKEY_CTX_new_from_pkey(own_providers(), own, NULL);
    bool done = other && exchange && EVP_PKEY_derive_init(exchange) == 1 &&
                EVP_PKEY_derive_set_peer(exchange, other) == 1 &&
                EVP_PKEY_derive(exchange, out, &(size_t){KEY_BYTES}) == 1;
    EVP_PKEY_CTX_free(exchange);
    EVP_PKEY_free(other);
    return done;
}

/* Returns a cipher for one message between `own` and `peer`, or NULL on failure. */
static EVP_CIPHER_CTX *start_cipher(EVP_PKEY *own, const uint8_t *peer, struct public_keys *keys,
                                    bool encrypts)
{
    uint8_t secret[KEY_BYTES], derived[KEY_BYTES + NONCE_BYTES];
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char[]){"SHA256"}, 0),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, secret, sizeof secret),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, keys, sizeof *keys),
        OSSL_PARAM_construct_end(),
    };
    EVP_KDF *hkdf = EVP_KDF_fetch(own_providers(), "HKDF", NULL);
    EVP_KDF_CTX *derivation = EVP_KDF_CTX_new(hkdf);
    EVP_CIPHER *aes = EVP_CIPHER_fetch(own_providers(), "AES-256-GCM", NULL);
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    bool started = own && derivation && aes && cipher && agree_on_secret(own, peer, secret) &&
                   EVP_KDF_derive(derivation, derived, sizeof derived, parameters) == 1 &&
                   EVP_CipherInit_ex2(cipher, aes, derived, derived + KEY_BYTES, encrypts, NULL);
    EVP_CIPHER_free(aes);
    EVP_KDF_CTX_free(derivation);
    EVP_KDF_free(hkdf);
    if (started)
        return cipher;
    EVP_CIPHER_CTX_free(cipher);
    return NULL;
}

/* Returns the bytes if `succeeded`. Otherwise raises ValueError, and empties OpenSSL's queue of
 * errors, which Python's ssl module reads too. */
static PyObject *bytes_or_error(bool succeeded, const uint8_t *bytes, Py_ssize_t size)
{
    if (succeeded)
        return PyBytes_FromStringAndSize((const char *)bytes, size);
    ERR_clear_error();
    return PyErr_Format(PyExc_ValueError, "the key or the message is not valid");
}

/* For Python: the public key of a private one, which is any 32 random bytes. */
static PyObject *public_key_of(PyObject *module, PyObject *arguments)
{
    (void)module;
    const uint8_t *private_key;
    Py_ssize_t key_size;
    if (!PyArg_ParseTuple(arguments, "y#", &private_key, &key_size))
        return NULL;
    uint8_t public_key[KEY_BYTES];
    EVP_PKEY *key = key_size == KEY_BYTES ? load_key(private_key, public_key) : NULL;
    bool is_valid = key != NULL;
    EVP_PKEY_free(key);
    return bytes_or_error(is_valid, public_key, KEY_BYTES);
}

/* For Python: takes a public key and a message, and encrypts the message to that key. */
static PyObject *encrypt_to(PyObject *module, PyObject *arguments)
{
    (void)module;
    const uint8_t *recipient, *message;
    Py_ssize_t key_size, size;
    if (!PyArg_ParseTuple(arguments, "y#y#", &recipient, &key_size, &message, &size))
        return NULL;
    if (key_size != KEY_BYTES || size > MAX_MESSAGE_BYTES)
        return bytes_or_error(false, NULL, 0);
    uint8_t private_key[KEY_BYTES], out[HEADER_BYTES + MAX_MESSAGE_BYTES];
    struct muster_error error;
    if (random_bytes(private_key, sizeof private_key, &error) != 0)
        return raise_error(&error);

    struct public_keys keys = {0};
    EVP_PKEY *own = load_key(private_key, keys.sender);
    memcpy(keys.recipient, recipient, KEY_BYTES);
    memcpy(out, keys.sender, KEY_BYTES);
    EVP_CIPHER_CTX *cipher = start_cipher(own, recipient, &keys, true);
    int written;
    bool done = cipher &&
                EVP_EncryptUpdate(cipher, out + HEADER_BYTES, &written, message, (int)size) &&
                EVP_EncryptFinal_ex(cipher, out + HEADER_BYTES + size, &written) &&
                EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, out + KEY_BYTES) > 0;
    EVP_CIPHER_CTX_free(cipher);
    EVP_PKEY_free(own);
    return bytes_or_error(done, out, HEADER_BYTES + size);
}

/* For Python: takes a private key and what encrypt_to gave for its public key, and returns the
 * message. */
static PyObject *decrypt_with(PyObject *module, PyObject *arguments)
{
    (void)module;
    const uint8_t *private_key, *sent;
    Py_ssize_t key_size, sent_size;
    if (!PyArg_ParseTuple(arguments, "y#y#", &private_key, &key_size, &sent, &sent_size))
        return NULL;
    Py_ssize_t size = sent_size - HEADER_BYTES;
    if (key_size != KEY_BYTES || size < 0 || size > MAX_MESSAGE_BYTES)
        return bytes_or_error(false, NULL, 0);

    struct public_keys keys = {0};
    uint8_t tag[TAG_BYTES], message[MAX_MESSAGE_BYTES];
    EVP_PKEY *own = load_key(private_key, keys.recipient);
    memcpy(keys.sender, sent, KEY_BYTES);
    memcpy(tag, sent + KEY_BYTES, TAG_BYTES);
    EVP_CIPHER_CTX *cipher = start_cipher(own, keys.sender, &keys, false);
    int written;
    bool done = cipher &&
                EVP_DecryptUpdate(cipher, message, &written, sent + HEADER_BYTES, (int)size) &&
                EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, tag) > 0 &&
                EVP_DecryptFinal_ex(cipher, message + size, &written);
    EVP_CIPHER_CTX_free(cipher);
    EVP_PKEY_free(own);
    return bytes_or_error(done, message, size);
}

bool add_encryption_functions(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"public_key_of", public_key_of, METH_VARARGS},
        {"encrypt_to", encrypt_to, METH_VARARGS},
        {"decrypt_with", decrypt_with, METH_VARARGS},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
