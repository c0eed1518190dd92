/* Every collective with a block for each rank, in its three forms; the scans; and the program's own operations. */

#include "transcript.h"

enum { RANKS = 8, ROOM = 400 };
static int out[ROOM], in[ROOM], form;
static MPI_Request request;

/* Runs a call as it is, as its non-blocking twin, or twice as its persistent one. */
#define FORMS(Name, Iname, ...)                                                  \
    for (form = 0; form < 3; form++) {                                           \
        for (int i = 0; i < ROOM; i++) out[i] = 1000 * rank + i, in[i] = -1 - i; \
        if (form == 0) MPI_##Name(__VA_ARGS__);                                  \
        if (form == 1) MPI_##Iname(__VA_ARGS__, &request);                       \
        if (form == 2) MPI_##Name##_init(__VA_ARGS__, MPI_INFO_NULL, &request);  \
        finish(#Name);                                                           \
    }

static void finish(const char *name) {
    for (int start = 0; form == 2 && start < 2; start++) {
        for (int i = 0; i < ROOM; i++) out[i] += start;
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (form == 1) MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (form == 2) MPI_Request_free(&request);
    say("%s in form %d: %x", name, form, digest(in, sizeof in));
}

/* `root` is as this rank must give it. Each element of `type` is one int. */
static void blocks(MPI_Comm comm, int root, MPI_Datatype type) {
    int is_inter, ours, others, counts[RANKS], pairs[RANKS], places[RANKS], bytes[RANKS], shares[RANKS];
    MPI_Datatype types[RANKS];
    MPI_Comm_test_inter(comm, &is_inter);
    MPI_Comm_rank(comm, &ours);
    is_inter ? MPI_Comm_remote_size(comm, &others) : MPI_Comm_size(comm, &others);
    for (int i = 0; i < RANKS; i++) {
        counts[i] = i % 3 + 1, pairs[i] = (i + ours) % 3, shares[i] = others;
        places[i] = 5 * (RANKS - i), bytes[i] = 8 * places[i], types[i] = i % 2 ? type : MPI_INT;
    }
    FORMS(Gatherv, Igatherv, out, counts[ours], MPI_INT, in, counts, places, type, root, comm)
    FORMS(Scatterv, Iscatterv, out, counts, places, type, in, counts[ours], MPI_INT, root, comm)
    FORMS(Allgatherv, Iallgatherv, out, counts[ours], type, in, counts, places, type, comm)
    FORMS(Alltoallv, Ialltoallv, out, pairs, places, MPI_INT, in, pairs, places, type, comm)
    FORMS(Alltoallw, Ialltoallw, out, pairs, bytes, types, in, pairs, bytes, types, comm)
    FORMS(Gather, Igather, out, 2, type, in, 2, type, root, comm)
    FORMS(Scatter, Iscatter, out, 2, type, in, 2, type, root, comm)
    FORMS(Allgather, Iallgather, out, 2, MPI_INT, in, 2, type, comm)
    FORMS(Alltoall, Ialltoall, out, 2, type, in, 2, MPI_INT, comm)
    if (type != MPI_INT) return;
    FORMS(Barrier, Ibarrier, comm)
        /* Between groups, MPICH 5.0's non-blocking broadcast leaves the buffers as they were. */
    if (!is_inter) FORMS(Bcast, Ibcast, root == ours ? out : in, 3, type, root, comm)
    FORMS(Reduce, Ireduce, out, in, 3, type, MPI_SUM, root, comm)
    FORMS(Reduce_scatter, Ireduce_scatter, out, in, is_inter ? shares : counts, type, MPI_SUM, comm)
    FORMS(Reduce_scatter_block, Ireduce_scatter_block, out, in, others, type, MPI_MAX, comm)
}

/* Each element is a function ax + b, with `gap` ints after each number. Composing them shows any change of order. */
static void compose(void *lower, void *upper, int *count, MPI_Datatype *type) {
    MPI_Aint start, extent;
    MPI_Type_get_extent(*type, &start, &extent);
    unsigned *first = lower, *second = upper, step = extent / sizeof *first / 2;
    for (int i = 0; i < *count; i++, first += 2 * step, second += 2 * step)
        second[step] += first[step] * (second[0] | 1), second[0] = (first[0] | 1) * (second[0] | 1);
}

static void own_operation(MPI_Datatype number) {
    MPI_Datatype pair;
    MPI_Op op;
    int commutes, untouched[ROOM];
    MPI_Type_contiguous(2, number, &pair);
    MPI_Type_commit(&pair);
    MPI_Op_create(compose, 0, &op);
    MPI_Op_commutative(op, &commutes);
    FORMS(Allreduce, Iallreduce, out, in, 5, pair, op, WORLD)
    FORMS(Reduce, Ireduce, out, in, 5, pair, op, 1, WORLD)
    FORMS(Scan, Iscan, out, in, 5, pair, op, WORLD)
    FORMS(Exscan, Iexscan, out, rank ? in : untouched, 5, pair, op, WORLD)
    FORMS(Reduce_scatter_block, Ireduce_scatter_block, out, in, 2, pair, op, WORLD)
    MPI_Reduce_local(out, in, 7, pair, op);
    MPI_Reduce_local_c(out, in, 3, MPI_INT, MPI_SUM);
    /* Both may go while a reduction needs them. */
    MPI_Iallreduce(MPI_IN_PLACE, in, 9, pair, op, WORLD, &request);
    MPI_Op_free(&op);
    MPI_Type_free(&pair);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    say("commutes %d, and %x", commutes, digest(in, sizeof in));
}

static void neighbours(MPI_Comm comm, MPI_Datatype type) {
    int counts[] = {2, 2, 2, 2, 2, 2}, places[] = {30, 0, 9, 20, 50, 40};
    MPI_Aint bytes[] = {240, 0, 72, 160, 400, 320};
    MPI_Datatype types[] = {type, MPI_INT, type, type, MPI_INT, MPI_INT};
    FORMS(Neighbor_allgather, Ineighbor_allgather, out, 2, type, in, 2, MPI_INT, comm)
    FORMS(Neighbor_allgatherv, Ineighbor_allgatherv, out, 2, MPI_INT, in, counts, places, type, comm)
    FORMS(Neighbor_alltoall, Ineighbor_alltoall, out, 2, MPI_INT, in, 2, type, comm)
    FORMS(Neighbor_alltoallv, Ineighbor_alltoallv, out, counts, places, type, in, counts, places, MPI_INT, comm)
    FORMS(Neighbor_alltoallw, Ineighbor_alltoallw, out, counts, bytes, types, in, counts, bytes, types, comm)
}

int main(void) {
    MPI_Comm half, inter, line;
    MPI_Datatype spaced;
    begin(MPI_THREAD_MULTIPLE);
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &inter);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    blocks(WORLD, size - 2, MPI_INT);
    blocks(WORLD, 0, spaced);
    blocks(inter, rank % 2 ? 1 : rank == 2 ? MPI_ROOT : MPI_PROC_NULL, MPI_INT);
        /* The standard forbids this order, and programs have it. */
    if (rank > 0) MPI_Barrier(WORLD);
    MPI_Iallreduce(&rank, in, 1, MPI_INT, MPI_SUM, WORLD, &request);
    if (rank == 0) MPI_Barrier(WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    say("out of order: %d", in[0]);
    own_operation(MPI_INT);
    own_operation(spaced);
    /* Along the second axis, a rank is both its own neighbours. */
    MPI_Cart_create(WORLD, 2, (int[]){size, 1}, (int[]){0, 1}, 0, &line);
    neighbours(line, spaced);
    return end();
}
