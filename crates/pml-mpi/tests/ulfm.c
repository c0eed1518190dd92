/* Rank 0 of four dies, and the others go through the calls of the ULFM proposal. */

#include "scenario.h"

#include <mpi-ext.h>
#include <signal.h>

#define WORLD MPI_COMM_WORLD

/* The group is just the dead rank. */
static void check_dead(MPI_Group group) {
    MPI_Group all;
    int count, first = 0, in_world;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_size(group, &count);
    MPI_Group_translate_ranks(group, 1, &first, all, &in_world);
    CHECK(count == 1 && in_world == 0);
}

int main(void) {
    MPI_Comm living;
    MPI_Group dead;
    MPI_Request request;
    MPI_Status status;
    MPI_Win window;
    int value = 0, flags = 0;
    start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Win_create(&flags, sizeof flags, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Comm_group(WORLD, &dead);
    MPI_Group_incl(dead, 1, &value, &dead);
    if (rank > 0) MPI_Win_post(dead, MPI_MODE_NOCHECK, window);
    for (int from = 1; rank == 0 && from < size; from++) MPI_Recv(&value, 1, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) raise(SIGKILL);
    MPI_Send(&value, 1, MPI_INT, 0, 0, WORLD);
    CHECK(MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, MPI_STATUS_IGNORE) == MPIX_ERR_PROC_FAILED);
    CHECK(MPIX_Comm_get_failed(WORLD, &dead) == MPI_SUCCESS);
    check_dead(dead);

    CHECK(MPI_Irecv(&value, 1, MPI_INT, 0, 1, WORLD, &request) == MPI_SUCCESS);
    CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPIX_ERR_PROC_FAILED && request == MPI_REQUEST_NULL);
    CHECK(MPI_Isend(&value, 1, MPI_INT, 0, 1, WORLD, &request) == MPI_SUCCESS);
    CHECK(MPI_Waitall(1, &request, &status) == MPI_ERR_IN_STATUS && status.MPI_ERROR == MPIX_ERR_PROC_FAILED);
    CHECK(MPI_Win_wait(window) == MPIX_ERR_PROC_FAILED && MPI_Win_wait(window) == MPI_ERR_RMA_SYNC);
    CHECK(MPI_Win_free(&window) != MPI_ERR_RMA_SYNC);

    flags = ~(1 << rank);
    CHECK(MPIX_Comm_agree(WORLD, &flags) == MPIX_ERR_PROC_FAILED && flags == ~14);
    CHECK(MPIX_Comm_ack_failed(WORLD, 0, &value) == MPI_SUCCESS && value == 0);
    CHECK(MPIX_Comm_failure_ack(WORLD) == MPI_SUCCESS && MPIX_Comm_failure_get_acked(WORLD, &dead) == MPI_SUCCESS);
    check_dead(dead);
    CHECK(MPI_Sendrecv(&rank, 1, MPI_INT, rank % 3 + 1, 1, &value, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, MPI_STATUS_IGNORE) == 0);
    flags = rank | 4;
    CHECK(MPIX_Comm_iagree(WORLD, &flags, &request) == 0 && MPI_Wait(&request, MPI_STATUS_IGNORE) == 0 && flags == 4);

    if (rank == 3) CHECK(MPIX_Comm_revoke(WORLD) == MPI_SUCCESS);
    CHECK(MPI_Recv(&value, 1, MPI_INT, 3, 2, WORLD, MPI_STATUS_IGNORE) == MPIX_ERR_REVOKED);
    CHECK(MPIX_Comm_is_revoked(WORLD, &flags) == MPI_SUCCESS && flags);
    CHECK(MPIX_Comm_shrink(WORLD, &living) == MPI_SUCCESS);
    CHECK(MPI_Comm_rank(living, &value) == MPI_SUCCESS && value == rank - 1);
    CHECK(MPI_Allreduce(&rank, &value, 1, MPI_INT, MPI_SUM, living) == MPI_SUCCESS && value == 6);
    CHECK(MPI_Comm_free(&living) == MPI_SUCCESS && MPI_Finalize() == MPI_SUCCESS);
    puts("recovered");
}
