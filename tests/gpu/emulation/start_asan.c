/* Preloaded after ASan, and initialised before all other libraries. Otherwise ASan starts within
 * the first malloc, and if that is p11-kit's, under the locale's lock, the program hangs at exit.
 */
#include <stdlib.h>

__attribute__((constructor)) static void start_asan(void) {
    void *volatile memory = malloc(1);
    free(memory);
}
