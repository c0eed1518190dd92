/* Programs that recover from deaths include this, as they do on Open MPI. mpi.h has their MPIX_ functions.
 * Including it asks for ULFM's wildcards: a receive from any source fails at any death that has yet to be acknowledged. */

#ifndef MPI_EXT_H
#define MPI_EXT_H

#include <mpi.h>

#ifdef __cplusplus
extern "C"
#endif
void pml_mpi_expects_ulfm(void);

__attribute__((constructor)) static void pml_mpi_ext_is_included(void) { pml_mpi_expects_ulfm(); }

#endif
