/* For engine/exec/cuda.c and scripts/roofline.c, until they include the new place. */
#include "kernels/numbers.h"
