/* A call outside its epoch or its window is the standard's error, goes to the window's handler, and writes nothing. Run it on 2 ranks. */

#include <assert.h>

#include "transcript.h"

static int heard;
static void hear(MPI_Win *window, int *code, ...) { (void)window, heard = *code; }

#define FAILS(call, class) assert((heard = 0, (call) == MPI_ERR_##class) && heard == MPI_ERR_##class)

static void on(MPI_Win window, const int *memory) {
    int data[5] = {1, 2, 3, 4, 5};
    MPI_Datatype backwards;
    MPI_Errhandler handler;
    MPI_Type_vector(2, 1, -1, MPI_INT, &backwards), MPI_Type_commit(&backwards);
    MPI_Win_create_errhandler(hear, &handler), MPI_Win_set_errhandler(window, handler);
    FAILS(MPI_Put(data, 1, MPI_INT, right, 0, 1, MPI_INT, window), RMA_SYNC);
    FAILS(MPI_Win_unlock(right, window), RMA_SYNC);
    FAILS(MPI_Win_flush(right, window), RMA_SYNC);
    FAILS(MPI_Win_complete(window), RMA_SYNC);
    FAILS(MPI_Win_wait(window), RMA_SYNC);
    FAILS(MPI_Win_lock(7, right, 0, window), LOCKTYPE);
    FAILS(MPI_Win_fence(3, window), ASSERT);
    FAILS(MPI_Win_attach(window, data, 4), RMA_FLAVOR);

    MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window);
    FAILS(MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window), RMA_SYNC);
    FAILS(MPI_Win_fence(0, window), RMA_SYNC);
    FAILS(MPI_Win_free(&window), RMA_SYNC);
    FAILS(MPI_Get(data, 1, MPI_INT, rank, 0, 1, MPI_INT, window), RMA_SYNC);
    /* Twice, since a neighbour's memory is mapped on first use. */
    for (int twice = 0; twice < 2; twice++) {
        FAILS(MPI_Put(data, 5, MPI_INT, right, 0, 5, MPI_INT, window), RMA_RANGE);
        FAILS(MPI_Put(data, 2, MPI_INT, right, 0, 1, backwards, window), RMA_RANGE);
        FAILS(MPI_Fetch_and_op(data, data + 1, MPI_INT, right, 4, MPI_SUM, window), RMA_RANGE);
        FAILS(MPI_Put(data, 1, MPI_INT, right, INT64_MAX, 1, MPI_INT, window), RMA_RANGE);
        FAILS(MPI_Put(data, 1, MPI_INT, right, -1, 1, MPI_INT, window), DISP);
        FAILS(MPI_Put(data, 2, MPI_INT, right, 0, 1, MPI_INT, window), TRUNCATE);
        FAILS(MPI_Put(data, 1, MPI_INT, size, 0, 1, MPI_INT, window), RANK);
        FAILS(MPI_Accumulate(data, 1, MPI_INT, right, 0, 1, MPI_FLOAT, MPI_SUM, window), TYPE);
        FAILS(MPI_Accumulate(data, 1, MPI_FLOAT, right, 0, 1, MPI_FLOAT, MPI_BAND, window), OP);
        FAILS(MPI_Compare_and_swap(data, data + 1, data + 2, MPI_FLOAT, right, 0, window), TYPE);
    }
    MPI_Win_unlock(right, window);
    MPI_Barrier(WORLD);
    assert(!memcmp(memory, (int[4]){0}, 4 * sizeof(int)));
    assert(MPI_Win_free(&window) == MPI_SUCCESS && window == MPI_WIN_NULL);
}

int main(void) {
    static int own[4];
    int *allocated;
    MPI_Win window;
    begin(MPI_THREAD_MULTIPLE);
    MPI_Win_create(own, sizeof own, sizeof(int), MPI_INFO_NULL, WORLD, &window);
    on(window, own);
    MPI_Win_allocate(sizeof own, sizeof(int), MPI_INFO_NULL, WORLD, &allocated, &window);
    on(window, allocated);

    /* Only its owner knows what a dynamic window has. */
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    assert(MPI_Win_attach(window, own, 8) == 0 && MPI_Win_attach(window, own + 1, 8) == MPI_ERR_RMA_ATTACH);
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, right, 4096, 1, MPI_INT, window);
    assert(MPI_Win_fence(0, window) == MPI_ERR_RMA_RANGE && MPI_Win_free(&window) == 0);

    /* One rank's failure is everybody's. */
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    assert(MPI_Win_allocate(rank ? 1L << 60 : 8, 1, MPI_INFO_NULL, WORLD, &allocated, &window) == MPI_ERR_NO_MEM);
    assert(MPI_Win_create(own, -rank, 1, MPI_INFO_NULL, WORLD, &window) == MPI_ERR_SIZE);
    return end();
}
