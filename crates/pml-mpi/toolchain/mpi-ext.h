/* Programs that recover from deaths include this, as they do on Open MPI. mpi.h has their MPIX_ functions.
 * Including it asks for two of ULFM's rules. A receive from any source fails at any death that has yet to be acknowledged.
 * A non-blocking send or receive reports a death or a revocation when it completes, and not when it starts. */

#ifndef MPI_EXT_H
#define MPI_EXT_H

#include <mpi.h>

#ifdef __cplusplus
extern "C"
#endif
__attribute__((weak)) void pml_mpi_expects_ulfm(void);

/* Other libraries of the standard ABI lack that function. */
__attribute__((constructor)) static void pml_mpi_ext_is_included(void) {
    if (pml_mpi_expects_ulfm) pml_mpi_expects_ulfm();
}

#endif
