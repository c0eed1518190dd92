/* Calls that fail halfway must leave nothing behind, and nobody waiting. Run it on 4 ranks of Portals. */

#include <assert.h>

#include "transcript.h"

static int out[1024], in[64];

/* The send is above the fabric's longest, which comes to light once the receive has been posted. */
static void half_a_sendrecv(void) {
    MPI_Datatype endless;
    MPI_Type_vector(1 << 30, 1 << 10, 0, MPI_INT, &endless);
    MPI_Type_commit(&endless);
    assert(MPI_Sendrecv(out, 1, endless, rank, 0, in, 1, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE) == MPI_ERR_COUNT);
    assert(MPI_Sendrecv(&size, 1, MPI_INT, rank, 0, in + 1, 1, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE) == 0);
    assert(in[0] == 0 && in[1] == size);
}

/* Rank 2 has less data than the others, and too little room for theirs. */
static void short_buffers(void) {
    int count = rank == 2 ? 1 : 2;
    int codes[] = {
        MPI_Bcast(in, count, MPI_INT, 0, WORLD),
        MPI_Reduce(out, in, count, MPI_INT, MPI_SUM, 0, WORLD),
        MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, WORLD),
        MPI_Gather(out, count, MPI_INT, in, count, MPI_INT, 0, WORLD),
        MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, WORLD),
        MPI_Scatter(out, count, MPI_INT, in, count, MPI_INT, 0, WORLD),
        MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, WORLD),
    };
    /* Who can tell depends on the algorithm, but somebody always can. */
    for (int i = 0; i < LENGTH(codes); i++) assert(codes[i] == MPI_ERR_TRUNCATE || codes[i] == MPI_SUCCESS);
    MPI_Allreduce(MPI_IN_PLACE, codes, LENGTH(codes), MPI_INT, MPI_MAX, WORLD);
    for (int i = 0; i < LENGTH(codes); i++) assert(codes[i] == MPI_ERR_TRUNCATE);
    assert(MPI_Allreduce(NULL, NULL, 0, MPI_DATATYPE_NULL, MPI_SUM, WORLD) == 0);
    assert(MPI_Allreduce(&rank, in, 1, MPI_INT, MPI_SUM, WORLD) == 0 && in[0] == 6);
}

static int complaints;
static void complain(MPI_Comm *comm, int *code, ...) { (void)comm, complaints += *code == MPI_ERR_TRUNCATE; }

/* A request fails after its communicator has been freed, and the next may have got the same handle. */
static void freed_communicators(void) {
    const int is_loud[] = {0, 1, 1, 0, 1};
    MPI_Errhandler loud;
    MPI_Request requests[LENGTH(is_loud)];
    MPI_Comm_create_errhandler(complain, &loud);
    for (int i = 0; i < LENGTH(is_loud); i++) {
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        if (is_loud[i]) MPI_Comm_set_errhandler(comm, loud);
        MPI_Irecv(&in[i], 1, MPI_INT, rank, 0, comm, &requests[i]);
        MPI_Send(out, 2, MPI_INT, rank, 0, comm);
        MPI_Comm_free(&comm);
    }
    MPI_Errhandler_free(&loud);
    for (int i = 0; i < LENGTH(is_loud); i++) {
        complaints = 0;
        assert(MPI_Wait(&requests[i], MPI_STATUS_IGNORE) == MPI_ERR_TRUNCATE && complaints == is_loud[i]);
    }
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    half_a_sendrecv();
    short_buffers();
    freed_communicators();
    return end();
}
