/* A rank uses the request forms on its own window. Run it on 2 ranks. */

#include "scenario.h"

int main(void) {
    static int own;
    int seen = 0;
    MPI_Win window;
    MPI_Request request;
    start(MPI_THREAD_SINGLE);
    MPI_Win_create(&own, sizeof own, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);

    /* Its polling must serve the other rank. */
    if (rank == 1) usleep(50000), MPI_Accumulate(&rank, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
    while (rank == 0 && !seen) {
        MPI_Rget_accumulate(NULL, 0, MPI_INT, &seen, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_NO_OP, window, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Win_flush_all(window);

    /* A fabric may take a put to self the long way round. */
    for (int value = 2; value < 100; value++) {
        MPI_Rput(&value, 1, MPI_INT, rank, 0, 1, MPI_INT, window, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Win_flush(rank, window);
        CHECK(*(volatile int *)&own == value);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
